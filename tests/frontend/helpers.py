import torch

import returnn_core_frontend as rf
from returnn_core import Dim


def sized(lengths, *over):
    return Dim(rf.convert_to_tensor(torch.tensor(lengths, dtype=torch.int32), dims=over), name="time")


def assert_same(actual, expected):
    """Equal outside of the padding, in whatever order of axes."""
    actual = actual.copy_transpose(expected.dims)
    torch.testing.assert_close(
        actual.copy_masked(0).raw_tensor, expected.copy_masked(0).raw_tensor, atol=1e-4, rtol=1e-4
    )
