"""The outputs of a forward task, stored as an HDF file."""

import os
from collections.abc import Sequence
from typing import Any

from returnn_core import Tensor, TensorDict, UserError
from returnn_core.kit import FilePath, log, suggest
from returnn_core_datasets_hdf.simple_writer import SimpleHDFWriter


class HDFOutputWriter:
    """A `forward_callback` that writes outputs to a new file for HDFDataset. It appears when the task has finished.

    The output `name` becomes the key `data`. Those in `extra` keep their names; by default these are all others.
    """

    def __init__(self, path: FilePath, *, name: str = "output", extra: Sequence[str] | None = None) -> None:
        self._path = os.fspath(path)
        self._name = name
        self._extra = extra
        self._writer: SimpleHDFWriter | None = None

    def init(self, **_: Any) -> None:
        self._writer = None
        if os.path.exists(self._path):
            raise UserError(f"{self._path} exists already. Remove it, or write the outputs to another file.")
        try:
            os.makedirs(os.path.dirname(self._path) or ".", exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot make the folder of {self._path}: {error.strerror}. Choose another.") from None

    def process_seq(self, *, seq_tag: str, outputs: TensorDict, **_: Any) -> None:
        names = self._extra
        if names is None:
            names = [name for name in outputs.data if name != self._name]
        for name in (self._name, *names):
            if name not in outputs.data:
                raise UserError(f"forward_step marks no output {name!r}. {suggest(name, outputs.data)}")
        main = outputs[self._name]
        extra = {name: outputs[name] for name in names}
        if self._writer is None:
            self._writer = self._open(main, extra)
        frames = _frames(main)
        further = {name: _frames(tensor)[None] for name, tensor in extra.items()}
        self._writer.insert_batch(frames[None], [len(frames)], [seq_tag], extra=further)

    def finish(self) -> None:
        if self._writer is None:
            raise UserError(f"The forward task has no sequence, so {self._path} is not written. Check forward_data.")
        self._writer.close()
        log.info("Wrote %s.", self._path)

    def _open(self, main: Tensor, extra: dict[str, Tensor]) -> SimpleHDFWriter:
        for tensor in (main, *extra.values()):
            if not all(dim.is_static() for dim in tensor.dims[1:]):
                raise UserError(
                    f"The output {tensor.name!r} has the dims {list(tensor.dims)} for a sequence, but in an HDF file "
                    "only the first may vary. Mark it with that one first, or write it with SimpleHDFWriter."
                )
        dim, ndim, _ = _layout(main)
        layouts = {name: _layout(tensor) for name, tensor in extra.items()}
        labels = main.vocab.labels if main.vocab and main.vocab.num_labels == dim else None
        return SimpleHDFWriter(self._path, dim, labels, ndim, extra_type=layouts)


def _frames(tensor: Tensor) -> Any:
    """A scalar is stored as one frame."""
    return tensor.raw_tensor if tensor.dims else tensor.raw_tensor[None]


def _layout(tensor: Tensor) -> tuple[int | None, int, str]:
    """As SimpleHDFWriter wants it: the number of classes or the last size, the number of axes, and the dtype."""
    shape = _frames(tensor).shape
    if len(shape) > 1:
        return shape[-1], len(shape), tensor.dtype
    return (tensor.sparse_dim.dimension if tensor.sparse_dim else None), 1, tensor.dtype
