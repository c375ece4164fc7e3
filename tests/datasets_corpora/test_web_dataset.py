import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_corpora.helpers import BYTES, RAMP, encoded, read, samples, tags, texts, write_tar
from returnn_core import UserError

WAV = encoded(RAMP[:100])
KEYS = st.builds(str.__add__, st.sampled_from(["", "spk.1/", "a/b/"]), st.text("abü_-0", min_size=1, max_size=4))


@pytest.fixture
def shard(tmp_path):
    return lambda members, **options: read("WebDataset", write_tar(tmp_path / "0.tar", members), **options)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@given(st.lists(KEYS.filter(lambda key: not key.startswith("__")), min_size=1, max_size=5, unique=True), st.randoms())
def test_members_find_their_sample_in_any_order(shard, keys, random):
    members = [(f"{key}.txt", f"of {key}\r\n".encode("utf-8-sig")) for key in keys]
    members += [(f"{key}.flac", encoded(RAMP[: number + 1], "FLAC")) for number, key in enumerate(keys)]
    members += [("._a.flac", b"macOS"), ("LICENSE", b""), ("__meta__/a.json", b"{}")]
    random.shuffle(members)
    found = {seq.tag: (seq.data["raw"], len(samples(seq))) for seq in shard(members)}
    assert found == {key: (f"of {key}", number + 1) for number, key in enumerate(keys)}


def test_keys_with_dots_do_not_merge(shard):
    seqs = shard({"r_0.5.wav": WAV, "r_0.5.txt": b"first", "r_0.55.wav": WAV, "r_0.55.txt": b"second"})
    assert (tags(seqs), texts(seqs)) == (["r_0.5", "r_0.55"], ["first", "second"])


def test_a_repeated_key_loses_nothing(shard):
    assert texts(shard([("a.txt", b"1"), ("a.wav", WAV), ("a.txt", b"2"), ("a.wav", WAV)])) == ["1", "2"]


def test_fields_are_chosen(shard):
    members = {"a.clean.wav": WAV, "a.noisy.wav": encoded(), "a.json": b'{"sentence": "hi", "de": "hallo"}'}
    with pytest.raises(UserError, match=r"could be any of 'a\.clean\.wav', 'a\.noisy\.wav'\. Choose with audio_field"):
        shard(members)
    (seq,) = shard(members, audio_field="noisy.wav")
    assert (seq.data["raw"], len(samples(seq))) == ("hi", len(RAMP))
    assert texts(shard(members, audio=None, text_key="de")) == ["hallo"]
    assert texts(shard(members | {"a.wrd": b"word"}, audio=None, text_field="wrd")) == ["word"]


@pytest.mark.parametrize(
    ("members", "options"),
    [
        ({"a.WAV": WAV, "a.TXT": b"hi"}, {}),
        ({"a.WAV": WAV, "a.JSON": b'{"text": "hi"}'}, {"audio_field": "wav", "text_field": "json"}),
        ({"a.wav.gz": gzip.compress(WAV), "a.txt.gz": gzip.compress(b"hi")}, {}),
        ({"a.wav": WAV, "a.json.gz": gzip.compress(b'{"text": "hi"}')}, {"text_field": "json.gz"}),
        ({"a.wav": WAV, "a.jsn": b'{"text": "hi"}'}, {"text_field": "jsn"}),
        ({"a.wav": WAV, "a.transcript": b"hi"}, {}),
        ({"a.wav": WAV, "a.json": b'{"text": "no", "meta": {"en": {"text": "hi"}}}'}, {"text_key": "meta.en.text"}),
    ],
)
def test_fields_as_the_library_decodes_them(shard, members, options):
    (seq,) = shard(members, **options)
    assert (seq.tag, seq.data["raw"], samples(seq).tolist()) == ("a", "hi", RAMP[:100].tolist())


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:bz2", "w:xz"])
@pytest.mark.parametrize("name", ["0.tar", "0.tar.gz"])
def test_the_content_of_a_shard_tells_its_compression(tmp_path, mode, name):
    path = write_tar(tmp_path / name, {"BZh9.wav": WAV}, mode)
    assert samples(read("WebDataset", path)[0]).tolist() == RAMP[:100].tolist()
    content = path.read_bytes()
    path.write_bytes(content[:100] + bytes(50) + content[150:])
    with pytest.raises(UserError, match=rf"{name}.*Restore the file"):
        read("WebDataset", path)


def test_further_arrays(shard):
    members = {"a.cls": b"3\n", "a.emb.npy": npy(np.ones(4)), "a.mel.npy": npy(np.ones((7, 2), np.float16))}
    arrays = {"data": "mel.npy", "speaker": "cls", "embedding": "emb.npy"}
    (seq,) = shard(members, audio=None, arrays=arrays, dims={"speaker": 4, "embedding": 4})
    found = [(seq.data[key].shape, seq.data[key].dtype, seq.data[key].sum()) for key in arrays]
    assert found == [((7, 2), "float32", 14), ((), "int32", 3), ((4,), "float32", 4)]


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ({"a.txt": b"x"}, {}, r"0\.tar, sequence 'a': it has no audio among 'a\.txt'"),
        ({"a.wav": WAV}, {"targets": BYTES}, "it has no text among"),
        ({"a.wav": WAV, "a.json": b'{"Text": "x"}'}, {"targets": BYTES}, "Set text_key. Did you mean 'Text'"),
        ({"a.wav": WAV, "a.json": b'{"text": 7}'}, {"targets": BYTES}, r"'text' in a\.json is 7"),
        ({"a.wav": WAV, "a.json": b"{"}, {}, r"a\.json is not valid JSON"),
        ({"a.wav": WAV, "a.txt": b"f\xfcnf"}, {}, r"a\.txt, line 1: this is not UTF-8"),
        ({"a.wav": WAV, "a.txt.gz": gzip.compress(b"hi")[:-3]}, {}, r"cannot unpack a\.txt\.gz"),
        ({"a.wav": WAV[:-20]}, {}, "cut short"),
        ({"a.wav": WAV, "a.pth": b""}, {"arrays": {"x": "pth"}}, "might be a pickle"),
        ({"a.wav": WAV, "a.npy": npy(np.array([{}]))}, {"arrays": {"x": "npy"}}, "cannot read the NumPy array"),
        ({"a.wav": WAV, "a.cls": b"4"}, {"arrays": {"x": "cls"}, "dims": {"x": 4}}, "labels from 4 to 4, but 4"),
        ({"a.wav": WAV}, {"arrays": {"data": "npy"}}, "the dataset has already"),
        ({"a.wav": WAV}, {"dims": {"x": 3}}, "not in arrays"),
        ({}, {}, "holds no sequences"),
    ],
)
def test_faults(shard, members, options, message):
    with pytest.raises(UserError, match=message):
        shard(members, **options)


def test_a_shell_line_is_not_run(tmp_path):
    with pytest.raises(UserError, match="is a shell line"):
        read("WebDataset", f"pipe:touch {tmp_path}/ran")
    assert not (tmp_path / "ran").exists()


def test_a_folder_may_hold_several_splits_and_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"is a folder.*train-\*\.tar"):
        read("WebDataset", tmp_path)
