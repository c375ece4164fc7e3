"""From a model's labels to text, to a score of the run, and to a file of hypotheses."""

import gzip
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import Tensor, TensorDict, UserError, Vocabulary
from returnn_core.kit import FilePath, atomic_file, current_run_context, log, suggest
from returnn_core_datasets_text.bpe import BytePairEncoding
from returnn_core_datasets_text.error_counts import ErrorCounts, count_errors
from returnn_core_datasets_text.sampling_bpe import SamplingBytePairEncoding
from returnn_core_datasets_text.sentence_pieces import SentencePieces


def labels_to_text(labels: Iterable[int], vocabulary: Vocabulary) -> str:
    """The plain text of a sequence of label ids: subwords are joined, and begin, end and padding labels left out."""
    if isinstance(vocabulary, Mapping | str | os.PathLike):
        raise UserError(
            f"labels_to_text got {vocabulary!r:.80} as its vocabulary. "
            "Make one once, with Vocabulary.create_vocab(**options), and pass that."
        )
    markers = {vocabulary.bos_label_id, vocabulary.eos_label_id, vocabulary.pad_label_id}
    ids = [label for label in map(int, labels) if label not in markers]
    if ids and not 0 <= min(ids) <= max(ids) < vocabulary.num_labels:
        raise UserError(
            f"The labels run from {min(ids)} to {max(ids)}, but the vocabulary has {vocabulary.num_labels}. "
            "Remove blanks first, and use the vocabulary that the model was trained with."
        )
    if isinstance(vocabulary, SentencePieces):
        text = vocabulary.sp.decode(ids)
    elif isinstance(vocabulary, SamplingBytePairEncoding) and vocabulary.word_prefix_symbol:
        text = "".join(vocabulary.labels[label] for label in ids).replace(vocabulary.word_prefix_symbol, " ")
    elif isinstance(vocabulary, SamplingBytePairEncoding):
        text = (vocabulary.get_seq_labels(ids) + " ").replace(vocabulary.label_postfix_merge_symbol + " ", "")
    elif isinstance(vocabulary, BytePairEncoding):
        text = (vocabulary.get_seq_labels(ids) + " ").replace("@@ ", "")
    else:
        text = vocabulary.get_seq_labels(ids)
    return " ".join(text.split())


def mark_error_rate(
    references: Sequence[Any], hypotheses: Sequence[Any], name: str = "wer", *, characters: bool = False
) -> None:
    """In `train_step`, report the share of wrong words as the score `name`. It is not trained on.

    There is a reference and a hypothesis for each sequence of the batch, as `count_errors` takes them. The score of
    a dataset is all its errors divided by all its reference words, so 0.05 stands for 5%.
    """
    if len(references) != len(hypotheses):
        raise UserError(f"mark_error_rate got {len(references)} references and {len(hypotheses)} hypotheses.")
    if current_run_context() is None:
        raise UserError("mark_error_rate works only within train_step. Elsewhere, use count_errors.")
    pairs = zip(references, hypotheses, strict=True)
    total = sum((count_errors(*pair, characters=characters) for pair in pairs), ErrorCounts())
    words = Tensor("words", (), "int64", raw_tensor=np.array(total.reference_length))
    current_run_context().mark_as_loss(float(total.errors), name, as_error=True, custom_inv_norm_factor=words)


class HypothesisWriter:
    """A `forward_callback` that writes `{'tag': 'text', ...}`, which `returnn-core wer` and i6_core read.

    The output `name` holds a string for each sequence, or label ids. Those need `vocabulary`, unless their sparse dim
    has one. It may be a dict, as for a dataset's `targets`. The file is gzipped if `path` ends in `.gz`, and appears
    or is replaced when the task has finished.
    """

    def __init__(
        self, path: FilePath, vocabulary: Vocabulary | Mapping[str, Any] | None = None, *, name: str = "output"
    ) -> None:
        if isinstance(vocabulary, str | os.PathLike):
            raise UserError(
                f"HypothesisWriter got the path {os.fspath(vocabulary)!r} as its vocabulary. "
                "Pass what the dataset has as targets: a dict with class and file, or a Vocabulary."
            )
        self._path = os.fspath(path)
        self._given_vocabulary = vocabulary
        self._vocabulary: Vocabulary | None = None
        self._name = name
        self._texts: dict[str, str] = {}

    def init(self, **_: Any) -> None:
        self._texts = {}
        given = self._given_vocabulary  # Only now, as `vocab build` loads the config before the file exists.
        self._vocabulary = Vocabulary.create_vocab(**given) if isinstance(given, Mapping) else given
        folder = os.path.dirname(self._path) or "."
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise UserError(f"Cannot make the folder of {self._path}: {error.strerror}. Choose another.") from None
        if os.path.isdir(self._path) or not os.access(folder, os.W_OK):  # Now, and not after hours of search.
            raise UserError(f"Cannot write the hypotheses to {self._path}. Name a file in a folder of your own.")

    def process_seq(self, *, seq_tag: str, outputs: TensorDict, **_: Any) -> None:
        if self._name not in outputs.data:
            raise UserError(f"forward_step marks no output {self._name!r}. {suggest(self._name, outputs.data)}")
        if seq_tag in self._texts:
            raise UserError(f"The tag {seq_tag!r} comes twice, but {self._path} has one text a tag. Make tags unique.")
        self._texts[str(seq_tag)] = self._text(outputs[self._name])

    def finish(self) -> None:
        lines = ["{", *(f"{tag!r}: {text!r}," for tag, text in self._texts.items()), "}\n"]
        content = "\n".join(lines).encode()
        if self._path.endswith(".gz"):
            content = gzip.compress(content, mtime=0)
        with atomic_file(self._path) as temporary, open(temporary, "wb") as file:
            file.write(content)
        noun = "hypothesis" if len(self._texts) == 1 else "hypotheses"
        log.info("Wrote %d %s to %s.", len(self._texts), noun, self._path)

    def _text(self, output: Tensor) -> str:
        if output.dtype == "string" and not output.dims:
            return str(output.raw_tensor.item())
        vocabulary = self._vocabulary or output.vocab
        if len(output.dims) != 1 or output.raw_tensor.dtype.kind not in "iu" or vocabulary is None:
            raise UserError(
                f"HypothesisWriter got {output} for a sequence. Mark one string for each sequence, "
                "or one row of label ids and pass their vocabulary."
            )
        return labels_to_text(output.raw_tensor, vocabulary)
