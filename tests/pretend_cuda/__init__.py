"""A pretend `cuda:0` for a CPU build of torch: real values, and CUDA's autocast rules and checks of devices.

It has to be loaded before torch, so it works in other processes: `run_cli(..., env=pretend_cuda.environment())`.
There, `pretend_cuda.tensors.waits` counts how often the host would wait for the device, by source line.
It knows nothing of streams, and has one device.
"""

import functools
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
_OLDEST_TORCH = (2, 13)  # The shim overrides methods of torch's internal classes, which change between releases.


def environment():
    """The variables with which each Python process, and each that it starts, has the device. May skip the test."""
    paths = [HERE / "start", HERE.parent, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PRETEND_CUDA_SHIM": str(_shim()[0]), "PYTHONPATH": os.pathsep.join(map(str, paths))}


def run_python(*arguments, cwd=None, env=None):
    """Runs Python with the device, checks that it succeeds, and gives its standard output."""
    command = [sys.executable, *map(str, arguments)]
    variables = {**os.environ, **environment(), **(env or {})}
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=550)
    assert result.returncode == 0, result.stdout[-6000:] + result.stderr[-6000:]
    return result.stdout


@functools.cache
def _shim():
    """The library, and the temporary folder that lives as long as this process."""
    torch = Path(importlib.util.find_spec("torch").origin).parent
    version = importlib.metadata.version("torch")
    if sys.platform != "linux" or (torch / "lib" / "libtorch_cuda.so").exists():
        pytest.skip("the pretend GPU needs a CPU build of torch on Linux")
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_TORCH:
        pytest.skip(f"the pretend GPU does not fit the headers of torch {version}")
    if not shutil.which("g++"):
        pytest.skip("the pretend GPU needs the compiler g++")
    folder = tempfile.TemporaryDirectory(prefix="pretend-cuda-")
    library = Path(folder.name, "shim.so")
    build = ["g++", "-std=c++20", "-shared", "-fPIC", HERE / "shim.cpp", f"-I{torch}/include", "-o", library]
    subprocess.run([*build, f"-L{torch}/lib", f"-Wl,-rpath,{torch}/lib", "-lc10", "-ltorch_cpu"], check=True)
    return library, folder
