"""Shar: each manifest cuts.N.jsonl.gz has a tar FIELD.N.tar, with a pair of members for each of its lines."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

from returnn_core import BadSequenceError, UserError
from returnn_core_datasets_corpora.tars import Tar

_CUTS = re.compile(r"cuts(\.[0-9]+)?\.jsonl(?:\.gz)?")


def is_shard(path: str) -> bool:
    return bool(_CUTS.fullmatch(os.path.basename(path)))


def manifests_in(folder: str) -> list[str]:
    names = sorted(filter(is_shard, os.listdir(folder)), key=lambda name: (len(name), name))
    if not names:
        raise UserError(
            f"{folder} has no cuts.NUMBER.jsonl.gz, so it is no Shar folder. Name the manifests themselves."
        )
    manifests = [os.path.join(folder, name) for name in names]
    for field in "recording", "features":
        expected = {os.path.basename(tar_beside(manifest, field)) for manifest in manifests}
        for name in sorted(set(os.listdir(folder)) - expected):
            if re.fullmatch(rf"{field}(\.[0-9]+)?\.tar", name):
                raise UserError(
                    f"{folder} has {name}, but not the cuts of that shard. Restore them, or remove the tar."
                )
    return manifests


def tar_beside(manifest: str, field: str) -> str:
    folder, name = os.path.split(manifest)
    number = name.removeprefix("cuts").partition(".jsonl")[0]
    return os.path.join(folder, f"{field}{number}.tar")


def pair_tars(manifests: Sequence[str], listed: Sequence[str], field: str) -> list[str | None]:
    """For each manifest, its tar: the next listed one of the right name, or else the one beside it."""
    by_name = defaultdict(list)
    for tar in listed:
        by_name[os.path.basename(tar)].append(tar)
    tars: list[str | None] = []
    for manifest in manifests:
        if not is_shard(manifest):
            tars.append(None)
            continue
        beside = tar_beside(manifest, field)
        waiting = by_name[os.path.basename(beside)]
        tars.append(waiting.pop(0) if waiting else beside)
    for name, waiting in by_name.items():
        if waiting and name.startswith(f"{field}."):
            raise UserError(f"path has {waiting[0]}, but not the cuts of that shard. Add them, or remove the tar.")
    return tars


def find_member(tar: Tar, index: int, count: int, cut_id: str) -> int:
    """The number of the member that has the data for line `index` of a manifest of `count` lines."""
    names = tar.names()
    if len(names) != 2 * count or names[2 * index].rpartition(".")[0] != cut_id.removeprefix("./"):
        raise UserError(
            f"{tar.path} does not hold a pair of members for each of the manifest's {count} cuts, in their order. "
            "Restore the shard; to leave out cuts, use seq_list_filter_file."
        )
    if names[2 * index].endswith(".nodata"):
        raise BadSequenceError(f"{tar.path} has no data for it. Leave it out with seq_list_filter_file.")
    return 2 * index
