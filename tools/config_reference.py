"""Writes the tables of docs/config.md from the sections of the job. Run it after changing a key.

A table stands between `<!-- keys: NAME -->` and `<!-- end -->`, where NAME is the section's field in the job.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.keys import IGNORED_KEYS, REFUSED_KEYS
from returnn_core_training.job import Key, Section

PAGE = Path(__file__).resolve().parent.parent / "docs" / "config.md"


def updated(page: str) -> str:
    tables = {name: _section_table(section) for name, section in TorchJob.sections().items()}
    tables["ignored"] = _names(IGNORED_KEYS)
    tables["refused"] = _refused_table()
    for name, table in tables.items():
        marker = f"<!-- keys: {name} -->"
        block = re.search(f"{marker}.*?<!-- end -->", page, re.DOTALL)
        if block is None:
            raise SystemExit(f"{PAGE} has no place for the keys of {name!r}. Add: {marker} <!-- end -->")
        page = page.replace(block[0], f"{marker}\n\n{table}\n\n<!-- end -->")
    return page


def _section_table(section: type[Section]) -> str:
    rows = [f"| `{name}` | {_default(key)} | {key.doc} |" for name, key in section.declared_keys().items()]
    return "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def _default(key: Key) -> str:
    if key.default_doc:
        return key.default_doc
    if key.required:
        return "required"
    if key.default is None or (isinstance(key.default, tuple | Mapping) and not key.default):
        return "none"
    if isinstance(key.default, str):
        return f"`{json.dumps(key.default)}`"
    return str(key.default)


def _refused_table() -> str:
    by_remedy: dict[str, list[str]] = {}
    for name, remedy in REFUSED_KEYS.items():
        by_remedy.setdefault(remedy, []).append(name)
    rows = [f"| {_names(tuple(names))} | {remedy} |" for remedy, names in by_remedy.items()]
    return "\n".join(["| Keys | What to do |", "|---|---|", *rows])


def _names(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
