#!/usr/bin/env python3
"""The same as `returnn-core hdf-dump`."""

import importlib.util
import runpy
import sys

if __name__ == "__main__":
    if importlib.util.find_spec("returnn_core") is None:
        sys.exit("error: " + sys.executable + ' lacks returnn-core. Install it for that Python, or use /usr/bin/python3.')
    sys.argv.insert(1, 'hdf-dump')
    runpy.run_module("returnn_core", run_name="__main__")

# Written by returnn-core make-root, format 1, checksum 664c45ef6bee3a2e
