from pretend_cuda import run_python

CHECKS = """
import pytest, torch
from pretend_cuda.tensors import waits

x = torch.ones(2, 2, device="cuda")
assert (x.device.type, (x @ x + torch.tensor(1)).tolist()) == ("cuda", [[3, 3], [3, 3]])
with pytest.raises(RuntimeError, match="same device"):
    x + torch.ones(2)
with torch.autocast("cuda"):
    assert (x @ x).dtype is torch.float16

waits.clear()
torch.ones(2).to("cuda", non_blocking=True)
torch.ones(2).to("cuda")
x.sum().item()
assert sorted(kind for kind, _ in waits.elements()) == ["_local_scalar_dense", "to device"], waits

before = torch.cuda.memory_allocated()
torch.ones(1000, device="cuda")
assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4000)
"""


def test_it_computes_refuses_mixed_devices_and_counts_waits_and_memory():
    run_python("-c", CHECKS)
