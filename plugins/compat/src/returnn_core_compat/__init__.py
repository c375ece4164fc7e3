"""The returnn.* import names and RETURNN's tools."""
