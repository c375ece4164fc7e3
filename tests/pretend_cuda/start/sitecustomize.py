"""Python runs this at its start if the folder is on PYTHONPATH."""

import ctypes
import importlib
import os
import traceback

try:
    ctypes.CDLL(os.environ["PRETEND_CUDA_SHIM"], ctypes.RTLD_GLOBAL)
    importlib.import_module("pretend_cuda.patches").install()
except Exception:  # Python would only print it, and the tests would then run on the CPU.
    traceback.print_exc()
    os._exit(1)
