import os
import random

from returnn_core import open_dataset

BYTES = {"class": "Utf8ByteTargets"}


def lm(corpus_file, **options):
    """A dataset dict that encodes bytes, unless the options name symbols."""
    has_symbols = any(name.startswith("orth_symbols") for name in options)
    return {
        "class": "LmDataset",
        "corpus_file": corpus_file,
        **({} if has_symbols else {"orth_vocab": BYTES}),
        **options,
    }


def texts(spec, epoch=1):
    """The tags and texts of a dataset of bytes."""
    with open_dataset(spec) as dataset:
        return [(seq.tag, bytes(seq.data["data"].tolist()).decode()) for seq in dataset.epoch(epoch)]


def pieces(vocabulary, text, random_state=None):
    return " ".join(vocabulary.labels[index] for index in vocabulary.encode(text, random_state))


def mutations(content):
    """Seeded copies that are cut, or have a few bytes changed. $FUZZ_CASES asks for a longer run."""
    draw = random.Random(0)
    for _ in range(int(os.environ.get("FUZZ_CASES", "150"))):
        changed = bytearray(content)
        for _ in range(draw.randint(1, 3)):
            changed[draw.randrange(len(content))] = draw.choice([0, 1, 127, 128, 255, draw.randrange(256)])
        if draw.random() < 0.2:
            del changed[draw.randrange(len(content)) :]
        yield bytes(changed)
