"""The recipe: an rf model that tells the word for a tone's pitch."""

import gzip

import returnn.frontend as rf
from returnn.forward_iface import ForwardCallbackIface


class Model(rf.Module):
    def __init__(self, *, features, words, norm, activation, **_):
        super().__init__()
        self.norm = norm(features)
        self.hidden = rf.Linear(features, 2 * features)
        self.activation = activation
        self.output = rf.Linear(2 * features, words)

    def __call__(self, data):
        mean = rf.reduce_mean(data, axis=data.dims[1])
        return self.output(self.activation(self.hidden(self.norm(mean))))


def train_step(*, model, extern_data, **_):
    words = extern_data["classes"]
    first = rf.gather(words, indices=0, axis=words.dims[1])
    logits = model(extern_data["data"])
    rf.cross_entropy(estimated=logits, target=first, axis=words.sparse_dim, estimated_type="logits").mark_as_loss("ce")


def forward_step(*, model, extern_data, **_):
    rf.get_run_ctx().mark_as_output(model(extern_data["data"]), "logits")


class WriteHypotheses(ForwardCallbackIface):
    def init(self, *, model):
        self.lists = {}

    def process_seq(self, *, seq_tag, outputs):
        self.lists[seq_tag] = list(zip(outputs["logits"].raw_tensor.tolist(), ["low", "high"], strict=True))

    def finish(self):
        with gzip.open("search.py.gz", "wt") as file:
            file.write(repr(self.lists))
