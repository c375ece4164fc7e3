"""Ways to start ranks on loopback, and a training for them.

As a script it is a rank: it runs the config in each folder that it is given, as a launch of torchrun is costly.
"""

import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

FILLER = "<filler>"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "MASTER_ADDR": "127.0.0.1"}

# With shards, rank 0 is the first to run out of batches. Each rank notes its steps.
RANKS = """
import json
RANK = int(os.environ.get("RANK", 0))
train = {"class": Frames, "size": 17, "seq_ordering": "random"}
dev = {"class": Frames, "size": 10}
batch_size_train = [None, 6, 12][RANK]
optimizer = {"class": "sgd", "momentum": 0.5}
learning_rate = 0.01


class Net(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.norm, self.dropout = nn.BatchNorm1d(3), dropout
        self.layers = nn.ModuleList([nn.Linear(3, 5), nn.Linear(5, 4)])

    def forward(self, x):
        x = self.layers[0](self.norm(x.transpose(1, 2)).transpose(1, 2)).tanh()
        x = nn.functional.dropout(x, self.dropout, self.training)
        return self.layers[1](x - x.mean(0) / 2)  # So a sequence's loss depends on its batch.


def get_model(**_):
    return Net()


def note(extern_data):
    context = get_run_ctx()
    if context.train_flag:
        with open(f"steps.{RANK}", "a") as file:
            print(json.dumps([context.epoch, extern_data["seq_tag"].raw_tensor.tolist()]), file=file)


def train_step(*, model, extern_data, **_):
    note(extern_data)
    cross_entropy(model=model, extern_data=extern_data)
"""


def distributed(reduce_type, shard=True, **options):
    options |= {"param_sync_step": options.get("param_sync_step", 2)} if reduce_type == "param" else {}
    options |= {"dataset_distribution": "shard"} if shard else {}
    options |= {"reduce_type": reduce_type, "timeout_sec": 200}
    return f"torch_distributed = {options!r}"


def noted_steps(folder, size, epoch):
    """The tags of each step, by rank."""
    paths = [Path(folder, f"steps.{rank}") for rank in range(size)]
    notes = [map(json.loads, path.read_text().splitlines()) if path.exists() else [] for path in paths]
    return [[tags for number, tags in own if number == epoch] for own in notes]


def trained_tags(size, *epochs):
    batches = [tags for epoch in epochs for own in noted_steps(".", size, epoch) for tags in own]
    return sorted(tag for tags in batches for tag in tags if tag != FILLER)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def torchrun(*arguments, port=None, output="output.txt"):
    address = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port or free_port()}"]
    command = [sys.executable, "-m", "torch.distributed.run", *address, *map(str, arguments)]
    with open(output, "a") as file:
        process = subprocess.Popen(command, env=os.environ | LOOPBACK, stdout=file, stderr=file)
    try:
        yield process
    finally:
        process.terminate()  # It passes this on to its ranks.
        process.wait()


@contextmanager
def forked_ranks(size, *arguments, **variables):
    """Ranks without a launcher, which start much sooner, and which nothing ends if they do not end each other."""
    from torch.distributed import TCPStore

    from engine_torch.helpers import start_fork

    server = socket.create_server(("127.0.0.1", 0))
    port = server.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=server.detach(), use_libuv=False)
    variables |= LOOPBACK | {"MASTER_PORT": str(port), "WORLD_SIZE": str(size), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    ranks = [start_fork(*arguments, RANK=str(rank), LOCAL_RANK=str(rank), **variables) for rank in range(size)]
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.kill()
        del store


def run_ranks(size, *arguments, status=0, **variables):
    """Returns what they have printed."""
    from engine_torch.helpers import exit_status

    Path("output.txt").unlink(missing_ok=True)
    with forked_ranks(size, *arguments, **variables) as ranks:
        statuses = [exit_status(rank) for rank in ranks]
    output = Path("output.txt").read_text()
    assert statuses == (status if isinstance(status, list) else [status] * size), output
    return output


if __name__ == "__main__":
    from returnn_core._cli.main import main

    for folder in [os.path.abspath(f) for f in sys.argv[1:]]:
        os.chdir(folder)
        if status := main(["run", "config.py"]):
            sys.exit(status)
