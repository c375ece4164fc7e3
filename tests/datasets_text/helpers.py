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
