"""Ranks that differ: in the parameters they use, in the modules they call, and in how much they have to do."""

import pytest
import torch

from engine_torch.helpers import names, scores, weights, write_config
from engine_torch.ranks import RANKS, distributed, noted_steps, run_ranks

# Tied, frozen and never used parameters, and some that only one rank uses, in the root and in a sharded module.
PARTLY_USED = """
optimizer, accum_grad_multiple_step = {"class": "adamw", "weight_decay": 0.5}, 2

class Layer(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (self.gain if (RANK, get_run_ctx().step % 4) == (1, 0) else 1)

def get_model(**_):
    net = Net()
    net.layers[1] = layer = Layer(5, 4)
    layer.gain, layer.spare = nn.Parameter(torch.ones(4)), nn.Parameter(torch.ones(2, 2))
    net.norm, net.head, net.tied, net.spare = nn.Identity(), nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(2, 2)
    net.tied.weight = net.head.weight
    net.layers[0].bias.requires_grad_(False)
    return net

def train_step(*, model, extern_data, **_):
    cross_entropy(model=model, extern_data=extern_data)
    if RANK == 1:
        get_run_ctx().mark_as_loss(model.tied(model.head(extern_data["data"].raw_tensor)).square().mean(), "extra")
"""

# Rank 0 has no data, and rank 1 never gets to an averaging.
IDLE_LEADER = """
Frames.keep = lambda self, indices: indices[:0] if RANK == 0 else indices
train, dev, num_epochs, max_seqs = {"class": Frames, "size": 100}, None, 1, 1
torch_distributed["param_sync_step"] = 1000

def train_step(*, model, extern_data, **_):
    note(extern_data)
    pause()
    cross_entropy(model=model, extern_data=extern_data)
"""


def test_fsdp_treats_partly_used_parameters_as_whole_models_do():
    for mode in ("grad_explicit", "fsdp"):
        write_config(RANKS, distributed(mode), PARTLY_USED, f"model, learning_rate_file = '{mode}/e', '{mode}/rates'")
        run_ranks(2)
    sharded = weights("fsdp/e.002.pt")
    torch.testing.assert_close(dict(sharded), dict(weights("grad_explicit/e.002.pt")))
    assert sharded["layers.1.spare"].eq(1).all()
    assert sharded["layers.1.gain"].ne(1).all()
    assert scores("fsdp/rates")[2][1] == pytest.approx(scores("grad_explicit/rates")[2][1])


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[model[RANK]]", "rank 0 calls '0' where rank 1 calls '1'"),
        ("list(model)[: RANK + 1]", "rank 0 ends its step where rank 1 calls '1'"),
    ],
    ids=["other", "fewer"],
)
def test_fsdp_refuses_ranks_that_call_different_sharded_modules(layers, message):
    dropping = f"""
    get_model = lambda **_: nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)])

    def train_step(*, model, extern_data, **_):
        get_run_ctx().mark_as_loss(sum(layer(extern_data["data"].raw_tensor).mean() for layer in {layers}), "sum")
    """
    write_config(RANKS, distributed("fsdp"), dropping)
    assert message in run_ranks(2, status=1)


def test_an_idle_rank_does_not_time_out_while_another_takes_steps():
    write_config(
        RANKS,
        distributed("param"),
        IDLE_LEADER,
        "torch_distributed['timeout_sec'] = 6; pause = lambda: time.sleep(0.14)",
    )
    run_ranks(2)
    assert [len(steps) for steps in noted_steps(".", 2, 1)] == [0, 50]


def test_an_idle_leader_saves_by_the_clock_and_stops_on_a_signal():
    signalling = """
    import glob
    from pathlib import Path
    save_interval_minutes, signalled = 0.01, []
    Path(f"pid.{RANK}").write_text(str(os.getpid()))

    def pause():
        time.sleep(0.3)
        if glob.glob("models/*.partial") and not signalled:
            signalled.append(os.kill(int(Path("pid.0").read_text()), signal.SIGTERM))
    """
    write_config(RANKS, distributed("param"), IDLE_LEADER, signalling)
    run_ranks(2, status=143)
    steps = len(noted_steps(".", 2, 1)[1])
    assert 0 < steps < 50
    assert len(names("*.partial")) == 1
