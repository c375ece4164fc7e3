"""Building the model and filling it from files."""
