"""An option of the wrong type is a user's mistake, whichever dataset it belongs to."""

import pytest

from returnn_core import UserError, open_dataset
from support import CONFORMANCE_FILES

HDF = {"class": "HDFDataset", "files": [CONFORMANCE_FILES / "order.hdf"], "seq_ordering": "default"}
OGG = {"class": "OggZipDataset", "path": CONFORMANCE_FILES / "texts.zip", "audio": None, "targets": None}
FILES = {"class": "DistributeFilesDataset", "files": HDF["files"], "get_sub_epoch_dataset": lambda _: HDF}
META = {"class": "MetaDataset", "datasets": {"a": HDF}, "data_map": {"data": ("a", "data")}}
COMBINED = {"class": "CombinedDataset", "datasets": {"a": HDF}, "data_map": {("a", "data"): "data"}}


@pytest.mark.parametrize(
    ("spec", "option", "value"),
    [
        (OGG, "content_name", 1),
        (OGG | {"fixed_random_subset": 2}, "fixed_random_subset_seed", None),
        (OGG, "targets", {"labels": 5}),
        (FILES, "file_cache_opts", "200GB"),
        (META, "seq_order_control_dataset", ["a"]),
        (COMBINED, "seq_ordering", ["random"]),
        ({"class": "TextDictDataset", "filename": "unread", "vocab": {}}, "item_format", ["single"]),
    ],
)
def test_the_error_names_the_option(spec, option, value):
    with pytest.raises(UserError, match=option):
        open_dataset(spec | {option: value})
