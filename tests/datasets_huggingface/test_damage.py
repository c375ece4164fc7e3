import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_huggingface.helpers import AUDIO, SAMPLES, SAVED, TEXT, noise, read_all, spec, wav, write_arrow
from returnn_core import UserError, open_dataset

TABLE = {"feat": {"dtype": "float32", "shape": [None, 3]}, "text": TEXT}
SAMPLE_FILES = {
    SAVED / "hf-table" / "data-00000-of-00003.arrow": spec(None, TABLE),
    SAVED / "hf-audio" / "data-00000-of-00001.arrow": spec(None, {"audio": SAMPLES}),
    Path(__file__).parent / "files" / "train-00000-of-00001.parquet": {
        "class": "ParquetDataset",
        "audio": {"features": "raw"},
        "targets": None,
    },
}


def copy_of(sample, folder, content):
    path = folder / sample.name
    path.write_bytes(content)
    option = "path" if sample.suffix == ".parquet" else "dataset_opts"
    return path, SAMPLE_FILES[sample] | {option: path}


@pytest.mark.parametrize("sample", SAMPLE_FILES)
def test_a_cut_is_an_error(tmp_path, sample):
    content = sample.read_bytes()
    for size in [*range(0, len(content), len(content) // 400 * 8 + 8), *range(len(content) - 17, len(content))]:
        with pytest.raises(UserError, match=f"{sample.name}, (schema|byte|footer)"):
            read_all(copy_of(sample, tmp_path, content[:size])[1])


@given(st.sampled_from(list(SAMPLE_FILES)), st.integers(1, 3000), st.binary(min_size=1, max_size=8))
def test_any_damage_is_an_error_or_unnoticed(tmp_path_factory, sample, from_end, junk):
    content = bytearray(sample.read_bytes())
    position = -from_end % len(content)
    content[position : position + len(junk)] = junk
    path, dataset = copy_of(sample, tmp_path_factory.mktemp("damaged"), content)
    try:
        assert len(read_all(dataset)) in (3, 4)
    except UserError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (struct.pack("<4i", 0, 1, 3, 6), struct.pack("<4i", 0, 2**30, 3, 6), "row 0 and the 2 after it, column 'x'"),
        (b"abbccc", b"ab\xffccc", "row 0 and the 2 after it, column 'x'.*UTF8"),
        (struct.pack("<q", 3), struct.pack("<q", 2**60), r"byte \d+"),
        (b'{"info"', b'["info"', "schema: the metadata 'huggingface' is damaged"),
    ],
)
def test_altered_arrow_files_are_named(tmp_path, old, new, message):
    path = write_arrow(tmp_path / "data.arrow", {"x": ["a", "bb", "ccc"]}, batch_size=3)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(UserError, match=f"data.arrow, {message}"):
        read_all(spec(path, {"x": TEXT}, seq_tag_column=None))


def test_joined_arrow_files_are_not_read_in_part(tmp_path):
    path = write_arrow(tmp_path / "data.arrow", {"id": ["a"]})
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(UserError, match="the rows end here, but the file goes on"):
        read_all(spec(path, {"id": TEXT}))


@pytest.mark.parametrize("is_read_before", [False, True])
@pytest.mark.parametrize("sample", SAMPLE_FILES)
def test_a_file_that_changes_is_an_error(tmp_path, sample, is_read_before):
    path, described = copy_of(sample, tmp_path, sample.read_bytes())
    with open_dataset(described | {"skip_bad_seqs": 100}) as dataset:
        if is_read_before:
            list(dataset.epoch(1))
        os.truncate(path, 0)
        with pytest.raises(UserError, match="has changed"):
            list(dataset.epoch(2))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
@pytest.mark.parametrize("sample", SAMPLE_FILES)
def test_open_files_hold_no_descriptors(tmp_path, sample):
    path, described = copy_of(sample, tmp_path, sample.read_bytes())
    with open_dataset({key: [path] * 20 if value == path else value for key, value in described.items()}) as dataset:
        assert len(list(dataset.epoch(1))) >= 60
        assert path not in [descriptor.resolve() for descriptor in Path("/proc/self/fd").iterdir()]


SHRINKING = """
import os, numpy, returnn_core, returnn_core_datasets_audio as audio
load = audio.Clip.load
audio.Clip.load = lambda *arguments: os.truncate(SPEC["dataset_opts"], 0) or load(*arguments)
returnn_core.open_dataset(SPEC).epoch(1).read(numpy.arange(2))
"""


def test_a_file_that_shrinks_while_audio_is_decoded_is_an_error(tmp_path):
    path = write_arrow(tmp_path / "a.arrow", {"id": ["a", "b"], "audio": 2 * [wav(noise(0))]}, audio=AUDIO)
    script = f"SPEC = {spec(str(path), {'audio': SAMPLES})!r}" + SHRINKING
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)  # A fault is SIGBUS.
    assert result.returncode == 1
    assert f"{path} has changed" in result.stderr
