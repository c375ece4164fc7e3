"""Saying in words how two fingerprints differ."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from returnn_core.kit import examples
from returnn_core_training.data_state.fingerprints import VERSION

_OF_ONE_EPOCH = ("seq_ordering of the epoch", "shard")


def differences(saved: Mapping[str, Any], present: Mapping[str, Any]) -> list[str]:
    """A phrase for each change from one `fingerprint` to the other. Empty if they are equal.

    Of two different epochs, only what holds for a whole pass is compared.
    """
    if saved.get("version") != VERSION:
        return ["the save describes its data in a newer format, which this release cannot compare"]
    same_epoch = saved["epoch"] == present["epoch"]
    old, new = _by_name(saved["datasets"]), _by_name(present["datasets"])
    found: list[str] = []
    for key in old:
        if key in new:
            found += _dataset_differences(old[key], new[key], same_epoch)
    if not same_epoch:
        return found
    found += [f"the dataset {name!r} is gone" for name, _ in sorted(old.keys() - new.keys())]
    found += [f"the dataset {name!r} is new" for name, _ in sorted(new.keys() - old.keys())]
    if saved["size"] != present["size"]:
        found.append(f"the number of sequences in the epoch has changed from {saved['size']} to {present['size']}")
    elif saved["order"] != present["order"]:
        found.append("the order of the sequences has changed")
    return list(dict.fromkeys(found))


def _by_name(datasets: list[dict[str, Any]]) -> dict[tuple[str, int], dict[str, Any]]:
    """Workers' copies of a dataset have the same name, so each is numbered too."""
    counts: Counter[str] = Counter()
    by_name = {}
    for dataset in datasets:
        by_name[dataset["name"], counts[dataset["name"]]] = dataset
        counts[dataset["name"]] += 1
    return by_name


def _dataset_differences(old: Mapping[str, Any], new: Mapping[str, Any], same_epoch: bool) -> Iterator[str]:
    name = repr(old["name"])
    for key in dict.fromkeys([*old, *new]):
        if old.get(key) == new.get(key) or (key in _OF_ONE_EPOCH and not same_epoch):
            continue
        if key == "files":
            yield from _file_differences(old[key], new[key], name)
        elif key == "tags":
            yield f"{name} has other tags, or stores them in another order"
        else:
            yield f"the {key} of {name} has changed from {old.get(key)} to {new.get(key)}"


def _file_differences(old: list[list[str]], new: list[list[str]], name: str) -> Iterator[str]:
    if sorted(old) == sorted(new):
        before, now = next((a, b) for a, b in zip(old, new, strict=True) if a != b)
        yield f"the files of {name} are in another order ({now[0]!r} stands where {before[0]!r} stood)"
        return
    old_files, new_files = Counter(map(tuple, old)), Counter(map(tuple, new))
    gone = [file for file, _ in old_files - new_files]
    added = [file for file, _ in new_files - old_files]
    changed = [file for file in gone if file in added]
    for files, verb in [(changed, "has other content in"), (gone, "no longer has"), (added, "now also has")]:
        listed = [file for file in files if files is changed or file not in changed]
        if listed:
            yield f"{name} {verb} {examples(listed)}"
