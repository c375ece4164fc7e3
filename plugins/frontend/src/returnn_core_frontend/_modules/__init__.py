"""`Module`, `Parameter` and the basic layers."""
