"""What a sub-dataset has to be like."""

from collections.abc import Iterator, Mapping
from typing import Any

from returnn_core import Dataset, Stream, UserError
from returnn_core.kit import dataset_dict

_ORDER_KEYS = {"seq_ordering", "seq_order_control_dataset", "map_seq_stream"}
_IDLE_IN_TRIAL = ("use_cache_manager", "seq_list_filter_file", "segment_file", "fixed_random_subset")


def checked_dict(returned: Any) -> dict[str, Any]:
    """What `get_sub_epoch_dataset` returned, as a dict."""
    spec = None
    if returned is not None and not isinstance(returned, list | tuple):
        spec = dataset_dict(returned)
    if spec is None or isinstance(spec, Dataset):
        raise UserError(f"get_sub_epoch_dataset returned {returned!r:.80}. Return a dict: {{'class': ..., ...}}.")
    items = list(_items(spec))
    for key, value in items:
        if key == "partition_epoch" and value not in (None, 0, 1):
            raise UserError(
                f"get_sub_epoch_dataset returned a dict with partition_epoch={value!r}, which would leave data out. "
                "Set partition_epoch on the DistributeFilesDataset alone."
            )
    if not any(key in _ORDER_KEYS for key, _ in items):
        raise UserError(
            "get_sub_epoch_dataset returned a dict without seq_ordering. The outer seq_ordering orders only the files, "
            "so give the sub-dataset its own, such as 'random' or 'default'."
        )
    return spec


def _items(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, Mapping):
        yield from node.items()
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from _items(child)


def for_trial(node: Any) -> Any:
    """A dataset dict without the options that copy files, or that may match nothing in a single entry."""
    if type(node) is list:
        return [for_trial(item) for item in node]
    if type(node) is dict:
        idle = _IDLE_IN_TRIAL if "class" in node else ()
        return {key: for_trial(value) for key, value in node.items() if key not in idle}
    return node


def streams_difference(streams: Mapping[str, Stream], expected: Mapping[str, Stream]) -> str | None:
    """What keeps `streams` from standing in for `expected`, if anything."""
    if not streams.keys() >= expected.keys():
        return f"the data keys are {sorted(streams)}, not {sorted(expected)}"
    for key in expected:
        field = streams[key].difference(expected[key])
        if field:
            return f"the {field} of {key!r} is {getattr(streams[key], field)!r}, not {getattr(expected[key], field)!r}"
    return None


def ignored_differences(streams: Mapping[str, Stream], expected: Mapping[str, Stream]) -> Iterator[str]:
    for key, stream in streams.items():
        if key not in expected:
            yield f"the additional key {key!r}"
        elif stream.labels and expected[key].labels and list(stream.labels) != list(expected[key].labels or ()):
            yield f"other labels for {key!r}"
