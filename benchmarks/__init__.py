"""returnn-core and its peers, measured side by side. `python -m benchmarks --help` says how."""
