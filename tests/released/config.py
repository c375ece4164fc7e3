#!rnn.py
"""The training whose stored files lie in `stored/`. It has to keep giving the same numbers.

$KIND picks the way through the data. $STOP is "step:<n>" or "eval:<n>": the n-th such step sends SIGTERM.
"""

import os
import signal

import torch

from returnn_core_engine_torch import get_run_ctx

KIND = os.environ["KIND"]
RANK = int(os.environ.get("RANK", 0))
_visits = {"step": 0, "eval": 0}


def _hdf(files):
    return {"class": "HDFDataset", "files": files, "seq_ordering": "random"}


def _noisy(seqs, *, rng, **_):
    for seq in seqs:
        seq["data"].raw_tensor = seq["data"].raw_tensor + rng.normal(size=3).astype("float32")
        yield seq


_files = [f"part{number}.hdf" for number in range(4)]
train = _hdf(_files)
if KIND == "stream":
    train = {"class": "PostprocessingDataset", "dataset": train, "map_seq_stream": _noisy}
elif KIND == "distribute":
    train = {"class": "DistributeFilesDataset", "files": _files, "get_sub_epoch_dataset": _hdf, "partition_epoch": 2}
elif KIND == "shuffled_batches":
    online_shuffle_batches = 3
elif KIND == "two_ranks":
    torch_distributed = {"reduce_type": "param", "param_sync_step": 2, "dataset_distribution": "shard"}
dev = _hdf(_files[:1])

backend, device = "torch", "cpu"
extern_data = {"data": {"dim": 3}, "classes": {"dim": 4, "sparse": True}}
batch_size, max_seqs, num_epochs = None, 2, 3
optimizer = {"class": "adamw", "weight_decay": 0.1}
accum_grad_multiple_step = 2
learning_rate, learning_rate_control, newbob_relative_error_threshold = 0.05, "newbob", -0.5
model, learning_rate_file = "models/epoch", "learning_rates"


def get_model(**_):
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Dropout(0.2))


def train_step(*, model, extern_data, **_):
    context = get_run_ctx()
    place = "step" if context.train_flag else "eval"
    _visits[place] += 1
    if os.environ.get("STOP") == f"{place}:{_visits[place]}":
        os.kill(os.getpid(), signal.SIGTERM)
    logits, classes = model(extern_data["data"].raw_tensor), extern_data["classes"]
    loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), classes.raw_tensor.long(), reduction="none")
    context.mark_as_loss(loss, "ce", dims=classes.dims)
