"""The same few operations on a dataset dict, each as that program's own training does it."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from benchmarks.workloads import job


class Reader(Protocol):
    """Creating one imports what it needs, so that imports stay outside the measured time."""

    def open(self, spec: Mapping[str, Any]) -> None: ...

    def begin(self, epoch: int) -> int:
        """Put the epoch in order, and return its number of sequences."""

    def tag(self, position: int) -> str: ...

    def sequences(self) -> Iterator[tuple[str, Any]]:
        """The tag and the `data` of each."""

    def batches(self, batch_size: int, max_seqs: int | None) -> Iterator[tuple[list[str], Mapping[str, Any]]]:
        """The tags and the padded arrays of each."""


def reader(batched: bool = False) -> Reader:
    return _Ours() if job.is_ours() else _Returnn(batched)


class _Ours:
    def __init__(self) -> None:
        from returnn_core import kit, open_dataset

        for name in ("HDFDataset", "OggZipDataset", "MetaDataset"):
            kit.get_registry().load("datasets", name)
        self._kit, self._open = kit, open_dataset

    def open(self, spec: Mapping[str, Any]) -> None:
        self._dataset = self._open(spec)

    def begin(self, epoch: int) -> int:
        self._epoch = self._dataset.epoch(epoch)
        return self._epoch.size or 0

    def tag(self, position: int) -> str:
        return next(self._epoch.numbered(position, threads=0))[1].tag

    def sequences(self) -> Iterator[tuple[str, Any]]:
        return ((seq.tag, seq.data["data"]) for seq in self._epoch)

    def batches(self, batch_size: int, max_seqs: int | None) -> Iterator[tuple[list[str], Mapping[str, Any]]]:
        batching = self._kit.Batching(batch_size=batch_size, max_seqs=max_seqs)
        return ((batch.tags, batch.data) for batch in self._kit.iter_batches(self._epoch, batching))


class _Returnn:
    def __init__(self, batched: bool) -> None:
        import h5py  # noqa: F401
        import returnn.datasets.audio
        import returnn.datasets.hdf
        import returnn.datasets.meta

        if batched:
            import returnn.torch.data.pipeline
            import returnn.torch.data.returnn_dataset_wrapper
        self._returnn = returnn

    def open(self, spec: Mapping[str, Any]) -> None:
        self._dataset = self._returnn.datasets.init_dataset(dict(spec))

    def begin(self, epoch: int) -> int:
        self._dataset.init_seq_order(epoch=epoch)
        return int(self._dataset.num_seqs)

    def tag(self, position: int) -> str:
        return str(self._dataset.get_tag(position))

    def sequences(self) -> Iterator[tuple[str, Any]]:
        dataset, position = self._dataset, 0
        while dataset.is_less_than_num_seqs(position):
            dataset.load_seqs(position, position + 1)
            yield dataset.get_tag(position), dataset.get_data(position, "data")
            position += 1

    def batches(self, batch_size: int, max_seqs: int | None) -> Iterator[tuple[list[str], Mapping[str, Any]]]:
        data = self._returnn.torch.data
        seqs = data.returnn_dataset_wrapper.ReturnnDatasetIterDataPipe(self._dataset, reset_callback=lambda: None)
        for members in data.pipeline.BatchingIterDataPipe(seqs, batch_size=batch_size, max_seqs=max_seqs):
            batch = data.pipeline.collate_batch(members)
            yield batch["seq_tag"].tolist(), batch
