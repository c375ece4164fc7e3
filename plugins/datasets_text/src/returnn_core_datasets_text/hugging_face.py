"""A Hugging Face tokenizer as a vocabulary. It needs the extra `huggingface`."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import FilePath, error_context, read_text, text_processor
from returnn_core_datasets_text.extras import import_extra

MAX_TOKENIZER_BYTES = 256 << 20
_TOKENIZER_FILE = "tokenizer.json"
_SETTINGS_FILES = ["config.json", "special_tokens_map.json", "tokenizer_config.json"]  # Later ones win.
_UNSEEDED = "the library's draws cannot be seeded, so a run could not be repeated or resumed."
_ROLES = ("unk", "bos", "eos", "pad")


class HuggingFaceTokenizer(Vocabulary):
    """Gives the ids of a tokenizer, with the special tokens that it puts around a text.

    `huggingface_repo_dir` is a folder with a `tokenizer.json`, or the name of a model on the Hub. In its place,
    `tokenizer` is an object from `transformers` or `tokenizers`, of which the vocabulary makes its own copy.
    """

    def __init__(
        self,
        *,
        huggingface_repo_dir: FilePath | None = None,
        tokenizer: Any = None,
        map_bos_to_eos: bool = False,
        text_preprocessing: Any = None,
        bpe_dropout: float = 0.0,
        add_special_tokens: Sequence[str] | None = None,
    ) -> None:
        if (huggingface_repo_dir is None) == (tokenizer is None):
            raise UserError("HuggingFaceTokenizer needs either huggingface_repo_dir or tokenizer. Give one of them.")
        if not isinstance(add_special_tokens, list | tuple | None):
            raise UserError(f"add_special_tokens is {add_special_tokens!r:.60}. Use a list of new tokens.")
        if bpe_dropout:
            raise UserError(f"The option 'bpe_dropout' is not supported, as {_UNSEEDED} Remove it.")
        new_tokens = list(add_special_tokens or ())
        if huggingface_repo_dir is None:
            origin = "the tokenizer"
            self._tokenizer = _build(_describe(tokenizer), new_tokens, origin)
            special = {role: getattr(tokenizer, f"{role}_token_id", None) for role in _ROLES}
        else:
            folder = _local_folder(os.fspath(huggingface_repo_dir))
            origin = os.path.join(folder, _TOKENIZER_FILE)
            description = _read_object(origin)
            self._tokenizer = _build(description, new_tokens, origin)
            special = _special_ids(folder, description, self._tokenizer)
        if map_bos_to_eos and special["bos"] is None:
            special["bos"] = special["eos"]
        with error_context(origin):
            super().__init__(
                labels=self._tokenizer.get_vocab(with_added_tokens=True),
                unknown_label=special["unk"],
                bos_label=special["bos"],
                eos_label=special["eos"],
                pad_label=special["pad"],
            )
        self._origin = origin
        self._process = text_processor(text_preprocessing)

    def encode(self, text: str, random_state: np.random.RandomState | None = None) -> list[int]:
        text = self._process(text)
        try:
            return list(self._tokenizer.encode(text).ids)
        except Exception as error:  # The library has no exception type of its own.
            raise UserError(f"{self._origin} cannot encode this text ({error}). Give it an unknown token.") from None

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        return [self.labels[index] for index in self.encode(text)]

    def get_seq_labels(self, seq: Iterable[int]) -> str:
        """The plain text, without special tokens."""
        return str(self._tokenizer.decode([int(index) for index in seq], skip_special_tokens=True))


def _build(description: dict[str, Any], new_tokens: list[str], origin: str) -> Any:
    """The library's object for the content of a `tokenizer.json`."""
    tokenizers = import_extra("tokenizers", "huggingface")
    match description:
        case {"model": {"dropout": float(dropout)}} if dropout:
            raise UserError(f"{origin} has BPE dropout, but {_UNSEEDED} Save the tokenizer without it.")
    # Saved tokenizers often cut and pad to the length of some model.
    content = json.dumps(description | {"truncation": None, "padding": None})
    try:
        tokenizer = tokenizers.Tokenizer.from_str(content)
        tokenizer.add_special_tokens(new_tokens)
        if hasattr(tokenizer, "compile"):  # From version 1 of the library on, only this result can encode.
            return tokenizer.compile()
    except Exception as error:  # The library has no exception type of its own.
        raise UserError(f"{origin} is damaged or not a tokenizer ({error}). Save or download it again.") from None
    return tokenizer


def _describe(tokenizer: Any) -> dict[str, Any]:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise UserError(
            f"tokenizer is a {type(tokenizer).__name__}. Give a fast tokenizer from transformers, or a "
            "tokenizers.Tokenizer. A folder or a model's name goes into huggingface_repo_dir."
        )
    return dict(json.loads(backend.to_str()))


def _local_folder(name: str) -> str:
    if os.path.isdir(name):
        return name
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or os.path.exists(name.partition("/")[0]):
        raise UserError(f"huggingface_repo_dir is {name!r}, which is no folder. Name one with a {_TOKENIZER_FILE}.")
    hub = import_extra("huggingface_hub", "huggingface")
    try:
        return str(hub.snapshot_download(name, allow_patterns=[_TOKENIZER_FILE, *_SETTINGS_FILES]))
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"{name!r} is no folder, and the Hub did not give it ({reason}). Check the name.") from None


def _special_ids(folder: str, description: dict[str, Any], tokenizer: Any) -> dict[str, int | None]:
    """Files name a special token by its id, by its text, or by a dict with its text."""
    settings = {"unk_token": description["model"].get("unk_token")}
    for name in _SETTINGS_FILES:
        path = os.path.join(folder, name)
        if os.path.exists(path):
            settings |= _read_object(path)
    ids: dict[str, int | None] = dict.fromkeys(_ROLES)
    for role in _ROLES:
        match settings.get(f"{role}_token", settings.get(f"{role}_token_id")):
            case str(token) | {"content": str(token)}:
                ids[role] = tokenizer.token_to_id(token)
            case int(index) if 0 <= index < tokenizer.get_vocab_size():
                ids[role] = index
    return ids


def _read_object(path: str) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path, MAX_TOKENIZER_BYTES)))
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is not a JSON object ({error}). Save or download it again.") from None
