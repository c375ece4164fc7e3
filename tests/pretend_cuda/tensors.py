"""Tensors that claim to be on `cuda:0` and hold a CPU tensor. Their operations refuse what CUDA's would."""

import collections
import sys
import weakref
from pathlib import Path

import torch
import torchgen
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map

from pretend_cuda.kernels import CUDA_ONLY

waits = collections.Counter()  # By (kind, "file:line").

_FUNCTIONS = Path(torchgen.__file__).with_name("packaged") / "ATen" / "native" / "native_functions.yaml"
_TAKE_CPU_SCALARS = {
    entry.split("(")[0] for entry in _FUNCTIONS.read_text().split("\n- func: ") if "device_check: NoCheck" in entry
}
_TAKE_ANY_MIX = {
    "copy_",
    "_pack_padded_sequence",
    "_ctc_loss",
    "_ctc_loss_backward",
    "_use_cudnn_ctc_loss",
    "_use_miopen_ctc_loss",
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_READ_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2"}
_PASSED_OVER = (str(Path(torch.__file__).parent), __file__, str(Path(__file__).with_name("patches.py")))


class Memory:
    """The bytes in living tensors of the device."""

    def __init__(self):
        self.allocated = self.peak = 0
        self._known = set()

    def count(self, storage):
        if storage.data_ptr() not in self._known and storage.nbytes():
            self._known.add(storage.data_ptr())
            self.allocated += storage.nbytes()
            self.peak = max(self.peak, self.allocated)
            weakref.finalize(storage, self._free, storage.data_ptr(), storage.nbytes())

    def _free(self, address, size):
        self._known.discard(address)
        self.allocated -= size

    def reset_peak(self):
        self.peak = self.allocated


memory = Memory()


def _wait(kind):
    frame = sys._getframe(1)
    while frame and frame.f_code.co_filename.startswith(_PASSED_OVER):
        frame = frame.f_back
    waits[kind, f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "backward"] += 1


class OnGpu(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=torch.device("cuda", 0), **layout)
        tensor.held = held
        memory.count(held.untyped_storage())
        return tensor

    def __repr__(self):
        return f"cuda:{self.held!r}"

    def __format__(self, spec):
        _wait("to host")
        return format(self.held, spec)

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnGpu(inner["held"])

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        duplicate = OnGpu(self.held.clone()).requires_grad_(self.requires_grad)
        vars(duplicate).update({name: value for name, value in vars(self).items() if name != "held"})
        return duplicate

    def record_stream(self, stream):
        pass

    def tolist(self):
        _wait("to host")
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        _wait("to host")
        return self.held.numpy(force=True)

    @classmethod
    def __torch_dispatch__(cls, func, _, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func.namespace == "c10d":  # The values travel through gloo.
            out = func(*_held(args), **_held(kwargs))
            return (args[0], out[1]) if isinstance(out, tuple) else out
        name = func._schema.name.removeprefix("aten::")
        on_host = [t for t in tree_leaves((args, kwargs)) if torch.is_tensor(t) and not isinstance(t, OnGpu)]
        to_host = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
        _check(func, name, args, on_host)
        _count_waits(name, args, kwargs, on_host, to_host)
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        with torch.autocast("cpu", enabled=False):
            out = CUDA_ONLY.get(name, func)(*_held(args), **_held(kwargs))
        if to_host:
            return out
        if name == "copy_":
            return args[0]
        if name == "_pack_padded_sequence":
            return OnGpu(out[0]), out[1]
        if func._schema.is_mutable and not func._schema.returns:
            return None
        out = tree_map(lambda t: OnGpu(t) if torch.is_tensor(t) else t, out)
        return return_and_correct_aliasing(func, args, kwargs, out)


def _held(values):
    return tree_map(lambda t: t.held if isinstance(t, OnGpu) else t, values)


def _check(func, name, args, on_host):
    if name in ("mm", "bmm", "addmm", "mv", "dot") and not (args[0].is_floating_point() or args[0].is_complex()):
        raise RuntimeError(f"{name} is not implemented on CUDA for integers")
    if name in _INDEXING:
        if not isinstance(args[0], OnGpu):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
    elif on_host and not _may_mix(func, name, args, on_host):
        shapes = [tuple(t.shape) for t in on_host]
        raise RuntimeError(f"Expected all tensors to be on the same device, but {func} got cuda:0 and cpu {shapes}")


def _may_mix(func, name, args, on_host):
    if name in _TAKE_ANY_MIX or name.startswith("_foreach"):
        return True
    if name == "cat":
        return all(t.shape == (0,) for t in on_host)
    if func._schema.is_mutable and not isinstance(args[0], OnGpu):
        return False
    if name.startswith("masked_fill") and not isinstance(args[1], OnGpu):
        return False
    overload = f"{name}.{func._schema.overload_name}".removesuffix(".")
    return overload in _TAKE_CPU_SCALARS and not any(t.ndim for t in on_host)


def _count_waits(name, args, kwargs, on_host, to_host):
    if name in _READ_VALUES:
        _wait(name)
    elif name in _INDEXING and (on_host or any(index is not None and index.dtype is torch.bool for index in args[1])):
        _wait("index")
    elif name == "copy_" and on_host and not (args[2:] and args[2]):  # Unless it is non-blocking.
        _wait("to device" if isinstance(args[0], OnGpu) else "to host")
    elif name == "_to_copy" and to_host and not kwargs.get("non_blocking"):
        _wait("to host")
