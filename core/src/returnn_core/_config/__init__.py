"""The config object and how files and command-line values get into it."""
