"""BatchNorm over all ranks gives what one process gives on all their sequences."""

import torch

from frontend.ranks import as_rank, normalised
from support import quick_forks


def test_two_ranks_share_their_statistics_and_a_filler_adds_nothing(tmp_path):
    ranks = [quick_forks().Process(target=as_rank, args=(rank, tmp_path)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    (first, _), (second, beside_a_filler) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    out, gradient, statistics = normalised(slice(0, 3))
    torch.testing.assert_close(first, (out[:1], gradient[:1], statistics))
    torch.testing.assert_close(second, (out[1:], gradient[1:], statistics))
    torch.testing.assert_close(beside_a_filler, normalised(slice(1, 3)))
