"""The commands behind those scripts of the root that no other plugin has under RETURNN's flags."""
