"""Lhotse, NeMo, WebDataset and Kaldi corpora, and plain audio files, read in place. Datasets are used by name."""

__all__: list[str] = []
