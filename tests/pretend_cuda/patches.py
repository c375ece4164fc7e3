"""Makes torch create pretend tensors for the device "cuda", and answers the questions of `torch.cuda`."""

import contextlib
import types

import torch
from torch.optim.optimizer import _foreach_supported_types as optimizer_types
from torch.utils._foreach_utils import _foreach_supported_types as foreach_types

from pretend_cuda.tensors import OnGpu, memory

aten = torch.ops.aten
_FACTORIES = [
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
    aten.hann_window.default,
    aten.hann_window.periodic,
    aten.eye.default,
    aten.eye.m,
    aten.linspace.default,
    aten.randperm.default,
]
_library = torch.library.Library("aten", "IMPL")  # Its kernels last as long as it does.


class Stream:
    def __init__(self, *_, **__):
        pass

    def wait_event(self, event):
        pass

    def wait_stream(self, stream):
        pass

    def synchronize(self):
        pass

    def record_event(self):
        return Stream()


_PROPERTIES = {"name": "pretend", "major": 8, "minor": 0, "total_memory": 1 << 34, "multi_processor_count": 1}
_ANSWERS = {
    "_lazy_init": None,
    "is_available": True,
    "device_count": 1,
    "current_device": 0,
    "set_device": None,
    "synchronize": None,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "get_device_name": "pretend",
    "get_device_capability": (8, 0),
    "get_device_properties": types.SimpleNamespace(uuid="0", **_PROPERTIES),
    "manual_seed_all": None,
    "get_rng_state": torch.zeros(16, dtype=torch.uint8),  # Pretend tensors draw from the CPU's generator.
    "set_rng_state": None,
    "stream": contextlib.nullcontext(),
}


def install():
    for factory in _FACTORIES:
        _library.impl(factory, _on_gpu(factory), "CUDA")
    torch.tensor = _copying_to_device(torch.tensor)
    torch.as_tensor = _copying_to_device(torch.as_tensor)
    torch.Tensor.pin_memory = lambda self: self.clone()
    for name, answer in _ANSWERS.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    torch.cuda.Stream = torch.cuda.current_stream = Stream
    torch.cuda.memory_allocated = torch.cuda.memory_reserved = lambda device=None: memory.allocated
    torch.cuda.max_memory_allocated = torch.cuda.max_memory_reserved = lambda device=None: memory.peak
    torch.cuda.reset_peak_memory_stats = lambda device=None: memory.reset_peak()
    torch.accelerator.current_accelerator = lambda check_available=False: None
    torch.autograd.set_multithreading_enabled(False)
    if torch.distributed.is_available():  # DDP would time its steps with CUDA events.
        torch.distributed.Logger.set_runtime_stats_and_log = lambda self: None
    optimizer_types.append(OnGpu)
    foreach_types.append(OnGpu)


def _on_gpu(factory):
    return lambda *args, **kwargs: OnGpu(factory(*args, **{**kwargs, "device": "cpu", "pin_memory": False}))


def _copying_to_device(create):
    def created(data, *args, device=None, requires_grad=False, **kwargs):
        tensor = create(data, *args, **kwargs)
        if device is not None:
            tensor = tensor.to(device)
        return tensor.requires_grad_() if requires_grad else tensor

    return created
