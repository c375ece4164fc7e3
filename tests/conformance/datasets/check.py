#!/usr/bin/env python3
"""Compare a dataset implementation with the recorded cases. README.md describes the case format."""

from __future__ import annotations

import argparse
import fnmatch
import functools
import importlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Streams = dict[str, dict[str, Any]]
Epochs = dict[int, list[tuple[str, dict[str, Any]]]]


def crop_and_scale(audio: np.ndarray, random_state: np.random.RandomState, **_: Any) -> np.ndarray:
    return audio[random_state.randint(250, 251) :] * 0.75  # A draw with one possible outcome.


def clip_features(features: np.ndarray, **_: Any) -> np.ndarray:
    return np.clip(features, -2.0, 2.0)


def ordering_by_epoch(epoch: int, **_: Any) -> str:
    return "sorted" if epoch == 1 else f"laplace:{epoch}"


def add_offset(seq: Any, epoch: int, rng: np.random.RandomState, **_: Any) -> Any:
    seq.data["data"].raw_tensor = seq.data["data"].raw_tensor + np.float32(rng.randint(epoch, epoch + 1))
    return seq


def keep_even_lengths(seqs: Iterator[Any], **_: Any) -> Iterator[Any]:
    return (seq for seq in seqs if len(seq.data["data"].raw_tensor) % 2 == 0)


FUNCS = {f.__name__: f for f in (crop_and_scale, clip_features, ordering_by_epoch, add_offset, keep_even_lengths)}


def decode(node: Any, root: Path, cached: Callable[[str], Any], files: list[Any] | None = None) -> Any:
    """Turn the JSON form of a dataset dict into the Python form."""
    sub = functools.partial(decode, root=root, cached=cached, files=files)
    match node:
        case str() if "$FILES/" in node or node == "$PYTHON":
            return node.replace("$FILES", str(root / "files")).replace("$PYTHON", sys.executable)
        case "$files" if files is not None:
            return list(files)
        case str() if files is not None and node.startswith("$files["):
            index = node.removeprefix("$files[").removesuffix("]")
            return [entry[int(index) if index.isdigit() else index] for entry in files]
        case {"$cached": target}:
            paths = sub(target)
            return cached(paths) if isinstance(paths, str) else [cached(path) for path in paths]
        case {"$sub_epoch": template}:
            return functools.partial(decode, template, root, cached)
        case {"$tuple": items}:
            return tuple(sub(items))
        case {"$dict": pairs}:
            return dict(sub(pairs))
        case {"$array": values, "dtype": dtype}:
            return np.array(values, dtype=dtype)
        case {"$func": name}:
            return FUNCS[name]
        case dict():
            return {key: sub(value) for key, value in node.items()}
        case list():
            return [sub(item) for item in node]
    return node


def describe(dtype: Any, sparse: Any, dim: Any, shape: Any, labels: Any) -> dict[str, Any]:
    """Stream description in comparable form. A dense stream without a feature axis has no dim."""
    dim = int(dim) if dim and (sparse or len(shape)) else None
    names = None if labels is None else list(labels)
    return {"dtype": str(dtype), "sparse": bool(sparse), "dim": dim, "shape": list(shape), "labels": names}


class Returnn:
    """Drives the classic dataset protocol."""

    def __init__(self) -> None:
        self.open = importlib.import_module("returnn.datasets").init_dataset
        self.cached = importlib.import_module("returnn.util.file_cache").CachedFile
        if np.lib.NumpyVersion(np.__version__) >= "2.3.0":  # Its ExternSprintDataset needs a function that was removed.
            np.fromstring = lambda raw, dtype: np.frombuffer(raw, dtype).copy()

    def stream(self, ds: Any, key: str) -> dict[str, Any]:
        dim = None if ds.get_data_dtype(key) == "string" else ds.get_data_dim(key)
        return describe(ds.get_data_dtype(key), ds.is_data_sparse(key), dim, ds.get_data_shape(key), ds.labels.get(key))

    def read(self, spec: dict[str, Any], epochs: list[int]) -> tuple[Streams, Epochs]:
        ds = self.open(spec)
        streams: Streams = {}
        seqs: Epochs = {epoch: [] for epoch in epochs}
        for epoch in epochs:
            ds.init_seq_order(epoch=epoch)
            streams = streams or {key: self.stream(ds, key) for key in ds.get_data_keys()}
            while ds.is_less_than_num_seqs(i := len(seqs[epoch])):
                ds.load_seqs(i, i + 1)
                seqs[epoch].append((ds.get_tag(i), {key: np.array(ds.get_data(i, key)) for key in streams}))
        ds.finish_epoch(free_resources=True)
        return streams, seqs


class ReturnnCore:
    """Drives the returnn_core API."""

    def __init__(self) -> None:
        module = importlib.import_module("returnn_core")
        self.open, self.cached = module.open_dataset, module.CachedFile

    def read(self, spec: dict[str, Any], epochs: list[int]) -> tuple[Streams, Epochs]:
        with self.open(spec) as ds:
            streams = {key: describe(s.dtype, s.sparse, s.dim, s.shape, s.labels) for key, s in ds.streams.items()}
            seqs = {n: [(s.tag, {key: np.array(s.data[key]) for key in streams}) for s in ds.epoch(n)] for n in epochs}
        return streams, seqs


def array_name(values: str, epoch: int, position: int, tag: str, key: str) -> str:
    """Name of an expected array inside a case's .npz file."""
    return f"{tag}|{key}" if values == "by_tag" else f"{epoch}|{position}|{key}"


def array_problem(got: np.ndarray, want: np.ndarray, atol: float) -> str | None:
    if want.dtype.kind == "U":
        return None if got.tolist() == want.tolist() else f"got {got.tolist()!r}, expected {want.tolist()!r}"
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"got {got.dtype}{got.shape}, expected {want.dtype}{want.shape}"
    if np.array_equal(got, want) or (atol and np.allclose(got, want, rtol=0, atol=atol)):
        return None
    return f"values differ by up to {np.abs(got.astype(float) - want).max():.3g}, allowed {atol:g}"


def problems(impl: Returnn | ReturnnCore, root: Path, path: Path) -> Iterator[str]:
    """Yield every difference between the implementation and one case."""
    case = json.loads(path.read_text(encoding="utf-8"))
    streams, seqs = impl.read(decode(case["dataset"], root, impl.cached), [int(n) for n in case["epochs"]])
    if set(streams) != set(case["keys"]):
        yield f"data keys {sorted(streams)}, expected {sorted(case['keys'])}"
        return
    # Where RETURNN has a defect, the case holds the right value, and only RETURNN is excused.
    excused = case.get("returnn_defects", {}) if isinstance(impl, Returnn) else {}
    for key, fields in case["keys"].items():
        for field, want in fields.items():
            if streams[key][field] != want and field not in excused.get(key, ()):
                yield f"{key}: {field} is {streams[key][field]!r}, expected {want!r}"
        if key in case["labels"] and streams[key]["labels"] != case["labels"][key]:
            yield f"{key}: labels differ"
    with np.load(path.with_suffix(".npz")) as archive:
        arrays = dict(archive)
    for epoch, items in seqs.items():
        tags = case["epochs"][str(epoch)]
        if len(items) != len(tags):
            yield f"epoch {epoch}: {len(items)} sequences, expected {len(tags)}"
        for i, ((tag, data), want_tag) in enumerate(zip(items, tags, strict=False)):
            if tag != want_tag:
                yield f"epoch {epoch}, position {i}: tag {tag!r}, expected {want_tag!r}"
                return
            for key, got in data.items():
                want = arrays[array_name(case["values"], epoch, i, tag, key)]
                dtype = want.dtype if "dtype" in excused.get(key, ()) else got.dtype
                if problem := array_problem(got.astype(dtype), want, case["tolerance"][key]):
                    yield f"epoch {epoch}, {tag!r}, {key}: {problem}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("globs", nargs="*", default=["*"], help="case names, e.g. 'hdf-*'")
    parser.add_argument("--impl", choices=["returnn_core", "returnn"], default="returnn_core")
    parser.add_argument("--root", type=Path, default=Path(__file__).parent, help="holds cases/ and files/")
    args = parser.parse_args()
    root = args.root.resolve()
    paths = [p for p in sorted(root.glob("cases/*.json")) if any(fnmatch.fnmatchcase(p.stem, g) for g in args.globs)]
    if not paths:
        parser.error("no case matches")
    report = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Keeps log output, also that of workers, out of the report.
    impl = Returnn() if args.impl == "returnn" else ReturnnCore()
    failed = 0
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TMPDIR"] = scratch  # The default file cache lives below it.
        for path in paths:
            try:
                problem = next(problems(impl, root, path), None)
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
            if problem:
                failed += 1
                print(f"FAIL {path.stem}: {' '.join(problem.split())[:300]}", file=report)
    print(f"{len(paths) - failed} passed, {failed} failed", file=report)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
