"""Small generated datasets."""
