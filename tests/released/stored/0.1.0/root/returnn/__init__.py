"""Makes `import returnn` resolve to returnn-core wherever the directory above is on `sys.path`."""

import importlib.util
import sys

__returnn_core_root__ = 1

if importlib.util.find_spec("returnn_core_compat") is None:
    raise ImportError(sys.executable + ' lacks returnn-core. Install it for that Python, or use /usr/bin/python3.')
importlib.import_module("returnn_core_compat").install()

# Written by returnn-core make-root, format 1, checksum a4801a936e306570
