import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_hdf.helpers import make_file, open_files, values
from returnn_core import EpochContext
from returnn_core.kit import pad
from returnn_core_datasets_hdf import HDFDataset
from returnn_core_datasets_hdf.handles import KnownFile, OpenArrays
from returnn_core_datasets_hdf.rows import Rows

DTYPES = ["f4", "f2", "f8", "i1", "u2", "i4", "i8", "b1", "c8"]
LIBVERS = ["earliest", "latest"]
EPOCH = EpochContext(1, 1)


@st.composite
def stored_arrays(draw):
    shape = (draw(st.integers(1, 40)), *draw(st.lists(st.integers(1, 7), max_size=3)))
    dtype = draw(st.sampled_from("<<<>")) + draw(st.sampled_from(DTYPES))
    options = {"shape": shape, "dtype": dtype}
    if draw(st.sampled_from([True, True, False])):
        options |= {"chunks": tuple(draw(st.integers(1, 9)) for _ in shape), "maxshape": (None,) * len(shape)}
        options |= draw(st.sampled_from([{}] * 6 + [{"compression": "gzip"}, {"shuffle": True}, {"fletcher32": True}]))
    written = draw(st.sampled_from([slice(None)] * 6 + [slice(0), slice(9), slice(9, None)]))
    file_options = {"userblock_size": draw(st.sampled_from([0, 0, 0, 512])), "libver": draw(st.sampled_from(LIBVERS))}
    return options | {"fillvalue": np.ones((), dtype)}, written, file_options


@settings(max_examples=300)
@given(stored_arrays(), st.data())
def test_rows_equal_what_h5py_reads(tmp_path, stored, data):
    options, written, file_options = stored
    path, random = tmp_path / f"{len(list(tmp_path.iterdir()))}.hdf", np.random.RandomState(0)
    with h5py.File(path, "w", rdcc_nbytes=0, **file_options) as root:
        array = root.create_dataset("x", **options)
        for row in random.permutation(np.arange(len(array))[written]):  # Scatters the chunks over the file.
            array[row] = random.randint(0, 100, array.shape[1:]).astype(array.dtype)
        expected = array[...]
    rows = Rows(KnownFile.at(path), "x")
    whole = np.empty(expected.shape, expected.dtype.name)
    rows.read_all_into(whole)
    np.testing.assert_array_equal(whole, expected)
    for _ in range(3):
        start = data.draw(st.integers(0, len(expected)))
        part = np.empty_like(whole[start : data.draw(st.integers(start, len(expected)))])
        rows.read_into(part, start)
        np.testing.assert_array_equal(part, expected[start : start + len(part)])


def make_corpus(path, lengths, width, chunks=None):
    frames = np.random.RandomState(len(lengths)).rand(sum(lengths), width).astype("float32")
    inputs = {"data": frames, "chunks": chunks, "maxshape": chunks and (None, None)}
    tags = [f"{path.stem}-{n}".encode() for n in range(len(lengths))]
    make_file(path, {"inputs": inputs, "seqLengths": lengths, "seqTags": tags})
    return np.split(frames, np.cumsum(lengths)[:-1])


@given(
    st.lists(st.lists(st.integers(0, 9), min_size=1, max_size=5), min_size=1, max_size=3),
    st.sampled_from([1, 1100]),  # Kept in memory, and not.
    st.data(),
)
def test_reads_and_padded_reads_agree_across_files(tmp_path_factory, files, width, data):
    paths = [tmp_path_factory.mktemp("corpus") / f"{n}.hdf" for n in range(len(files))]
    seqs = [seq for n, lengths in enumerate(files) for seq in make_corpus(paths[n], lengths, width, (4, 300))]
    indices = np.array(data.draw(st.lists(st.integers(0, len(seqs) - 1), min_size=1)))
    source = HDFDataset(paths)
    for seq in source.read(indices, EPOCH):
        seq.data["data"] += 1  # A caller's own copy.
    read, batch = source.read(indices, EPOCH), source.read_padded(indices, ["data"], EPOCH)
    source.close()
    assert all(np.array_equal(seq.data["data"], seqs[index]) for seq, index in zip(read, indices, strict=True))
    expected = pad(read, ["data"])
    assert batch.tags == expected.tags
    np.testing.assert_array_equal(batch.data["data"], expected.data["data"], strict=True)
    np.testing.assert_array_equal(batch.lengths["data"], expected.lengths["data"], strict=True)


@pytest.mark.parametrize("chunks", [None, (2, 1100), (1, 20)])
def test_plain_arrays_leave_h5py_after_a_few_reads(tmp_path, monkeypatch, chunks):
    seqs = make_corpus(tmp_path / "a.hdf", [3] * 10, 1100, chunks)
    source = HDFDataset(tmp_path / "a.hdf")
    source.read(np.arange(10), EPOCH)
    monkeypatch.delattr(OpenArrays, "read_into")
    np.testing.assert_array_equal(source.read_padded(np.arange(10), ["data"], EPOCH).data["data"], seqs)


@pytest.mark.parametrize("chunks", [None, (1, 1)])
def test_unwritten_parts_read_as_fill_values_with_a_warning(tmp_path, caplog, chunks):
    path = make_file(tmp_path / "a.hdf", {"inputs": {"shape": (5, 1), "dtype": "f4", "chunks": chunks, "fillvalue": 7}})
    assert values(path) == [[[7]] * 2, [], [[7]] * 3]
    assert "a.hdf: parts of 'inputs' were never written" in caplog.text


def test_offsets_beyond_32_bits(tmp_path):
    inputs = {"shape": (2**32 + 2,), "dtype": "int8", "chunks": (1 << 16,)}
    table = np.array([2**31, 2**31, 2], "uint32")
    path = make_file(tmp_path / "a.hdf", {"inputs": inputs, "seqLengths": table}, attrs={"inputPattSize": 9})
    with h5py.File(path, "r+") as root:
        root["inputs"][-2:] = [7, 8]
    with open_files(path) as dataset:
        assert [seq.data["data"].tolist() for seq in dataset.epoch(1, seq_list=["c"])] == [[7, 8]]


def total(source):
    return float(source.read_padded(np.arange(len(source)), ["data"], EPOCH).data["data"].sum(dtype="float64"))


@pytest.mark.parametrize("width", [2, 1100])
def test_threads_forks_and_pickles_read_the_same(tmp_path, width):
    expected = np.sum(make_corpus(tmp_path / "a.hdf", [3] * 40, width, (2, 20)), dtype="float64")
    source = HDFDataset([tmp_path / "a.hdf"])
    with ThreadPoolExecutor(8) as pool:
        totals = list(pool.map(total, [source] * 16))
    totals.append(total(pickle.loads(pickle.dumps(source))))
    context = multiprocessing.get_context("fork")
    answers = context.Queue()
    child = context.Process(target=lambda: answers.put(total(source)))
    child.start()
    totals += [answers.get(timeout=120), total(source)]
    child.join()
    assert totals == [expected] * 19


MANY_FILES = """
import glob, resource
from returnn_core import open_dataset
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
one, two = (open_dataset({"class": "HDFDataset", "files": glob.glob(f"{name}-*"), "seq_ordering": "random"})
            for name in ("plain", "swapped"))
print(sum(a.data["data"].size + b.data["data"].size for a, b in zip(one.epoch(1), two.epoch(1), strict=True)))
"""


def test_far_more_files_than_descriptors(tmp_path):
    for name, dtype in {"plain": "<f4", "swapped": ">f4"}.items():
        make_file(tmp_path / name, {"inputs": np.ones((5, 1000), dtype)})
        for number in range(150):
            (tmp_path / f"{name}-{number}").write_bytes((tmp_path / name).read_bytes())
    result = subprocess.run([sys.executable, "-c", MANY_FILES], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == f"{300 * 5000}\n", result.stderr


@pytest.mark.parametrize("longest", [100, 10_000])
def test_small_and_large_batches_are_padded_with_zeros(tmp_path, longest):
    lengths = [longest, 1, longest // 2]
    entries = {"inputs": np.ones((sum(lengths), 40), "float32"), "seqLengths": [[n, 0] for n in lengths]}
    with open_files(make_file(tmp_path / "a.hdf", entries)) as dataset:
        for _ in range(3):  # Later batches get the memory of earlier ones.
            padded = dataset.epoch(1).read_padded(np.arange(3), ["data"]).data["data"]
            assert padded.sum(axis=(1, 2)).tolist() == [40 * n for n in lengths]
            padded.fill(7)
            del padded


@pytest.mark.parametrize("last", [0, 255, 256, -1, 2**31 - 1])
def test_class_indices_keep_their_value_and_dtype_whatever_the_dim(tmp_path, last):
    tokens = np.array([1, 2, 3, 4, last], "int32")
    source = HDFDataset(make_file(tmp_path / "a.hdf", {"inputs": tokens}, attrs={"inputPattSize": 256}))
    padded = source.read_padded(np.array([0, 2]), ["data"], EPOCH).data["data"]
    np.testing.assert_array_equal(padded, np.array([[1, 2, 0], [3, 4, last]], "int32"), strict=True)
    np.testing.assert_array_equal(source.read(np.array([2]), EPOCH)[0].data["data"], tokens[2:], strict=True)


def test_tags_of_several_files_are_joined(tmp_path):
    names = [["a", "é\n", ""], ["d", "e", "f"]]
    paths = [make_file(tmp_path / tags[0], {"seqTags": [tag.encode() for tag in tags]}) for tags in names]
    assert list(HDFDataset(paths).tags()) == names[0] + names[1]
