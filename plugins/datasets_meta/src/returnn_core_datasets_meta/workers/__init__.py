"""Worker processes, for Python callbacks that would hold the interpreter lock."""
