"""The recorded corpora read as their own libraries read them, and work with all that the core offers."""

import functools
import json
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from datasets_corpora.helpers import BYTES, RAW, SAMPLES, read, spec, tags, texts
from returnn_core import CachedFile, UserError, open_dataset
from returnn_core.testing import check_dataset
from returnn_core_training.data_state import differences, fingerprint

pytestmark = pytest.mark.usefixtures("corpora")

TEXTS = ["one two", "drei fünf", 'it\'s "six"', "seven"]
SHARDS = "webdataset/shard-{000000..000001}.tar"
CORPORA = {
    "cuts": spec("LhotseDataset", "lhotse/cuts_variants.jsonl", audio=RAW | {"mix_down": True}),
    "supervisions": spec("LhotseDataset", ["lhotse/recordings.jsonl.gz", "lhotse/supervisions.jsonl.gz"]),
    "features": spec("LhotseDataset", "lhotse/cuts_features.jsonl", audio=None),
    "shar": spec("LhotseDataset", "shar"),
    "nemo": spec("NemoManifestDataset", "nemo/manifest.json"),
    "tarred": spec("NemoManifestDataset", "nemo/tarred/sharded_manifests/manifest__OP_0..1_CL_.json"),
    "webdataset": spec("WebDataset", [SHARDS, "webdataset/packed.tar.gz"]),
    "kaldi": spec("KaldiDirDataset", "kaldi"),
    "arks": spec("KaldiDirDataset", "kaldi", audio=None, arrays={"ali": "ali.scp"}),
    "files": spec("AudioFilesDataset", "audio/*.wav", transcripts="transcripts.tsv"),
}


@pytest.fixture(autouse=True)
def transcripts(corpora):
    (corpora / "transcripts.tsv").write_text("".join(f"utt{i}\t{text}\n" for i, text in enumerate(TEXTS)), "utf-8")


def expected(folder):
    return json.loads((SAMPLES / folder / "expected.json").read_text("utf-8"))


def assert_facts(array, facts):
    assert list(array.shape) == facts["shape"]
    flat = array.astype(np.float64).ravel()
    np.testing.assert_allclose([*flat[:4], *flat[-2:]], facts["first"] + facts["last"], atol=3e-6)
    assert np.abs(flat).sum() == pytest.approx(facts["abs_sum"], abs=1e-3)


def contents(dataset_spec):
    with open_dataset(dataset_spec) as dataset:
        return [(seq.tag, {key: array.tolist() for key, array in seq.data.items()}) for seq in dataset.epoch(1)]


@pytest.mark.parametrize(
    ("path", "folder", "key"),
    [
        ("lhotse/cuts.jsonl.gz", "lhotse", "cuts.jsonl.gz"),
        ("lhotse/cuts_variants.jsonl", "lhotse", "cuts_variants.jsonl"),
        ("lhotse/cuts_features.jsonl", "lhotse", "cuts_features.jsonl"),
        ("shar", "shar", "cuts"),
        ("shar_features", "shar_features", "cuts"),
    ],
)
def test_lhotse(path, folder, key):
    cuts = expected(folder)[key]
    plain = read("LhotseDataset", path, audio=None)
    assert tags(plain) == [cut["id"] for cut in cuts]
    assert texts(plain) == [" ".join(cut["texts"]) for cut in cuts]
    for index, cut in enumerate(cuts):
        assert ("data" in plain[index].data) == ("features" in cut)
        if "features" in cut:
            assert_facts(plain[index].data["data"], cut["features"])
        if "audio" in cut:
            audio = RAW | {"num_channels": cut["audio"]["shape"][0], "sample_rate": cut["sampling_rate"]}
            with open_dataset(spec("LhotseDataset", path, audio=audio)) as dataset:
                (seq,) = dataset.epoch(1).read(np.array([index]))
            assert_facts(seq.data["data"][:, :, 0].T, cut["audio"])


@pytest.mark.parametrize("step", [1, -1])
def test_recordings_with_supervisions(step):
    seqs = read("LhotseDataset", CORPORA["supervisions"]["path"][::step])
    assert (tags(seqs), texts(seqs)) == (["sup0", "sup1", "sup2", "sup3"], TEXTS)
    alone = read("LhotseDataset", "lhotse/recordings.jsonl.gz")
    assert tags(alone) == ["utt0", "utt1", "utt2", "utt3"]
    for seq, cut in zip(seqs + alone, 2 * expected("lhotse")["cuts.jsonl.gz"], strict=True):
        assert_facts(seq.data["data"].T, cut["audio"])


@pytest.mark.parametrize(
    "path",
    [
        "nemo/manifest.json",
        "nemo/tarred/tarred_audio_manifest.json",
        "nemo/tarred/sharded_manifests/manifest_{0..1}.json",
        ["nemo/tarred/tarred_audio_manifest.json", "nemo/tarred/audio__OP_0..1_CL_.tar"],
    ],
)
def test_nemo(path):
    seqs = read("NemoManifestDataset", path)
    assert len(set(tags(seqs))) == 5
    for seq, row in zip(seqs, expected("nemo")["rows"], strict=True):
        assert seq.data["raw"] == row["text"]
        assert_facts(seq.data["data"][:, 0], row["audio"])


def test_webdataset():
    seqs = read("WebDataset", SHARDS, arrays={"labels": "labels.npy"})
    for seq, sample in zip(seqs, expected("webdataset")["shard-{000000..000001}.tar"], strict=True):
        fields = {name.rpartition(".")[2]: value for name, value in sample.items()}
        assert (seq.tag, seq.data["raw"]) == (fields["__key__"], fields["txt"])
        assert seq.data["labels"].tolist() == fields["npy"]
        assert_facts(seq.data["data"][:, 0], fields["flac"])
    (seq,) = read("WebDataset", "webdataset/packed.tar.gz")
    assert (seq.tag, seq.data["raw"]) == ("utt0", "one two")
    assert_facts(seq.data["data"][:, 0], expected("webdataset")["packed.tar.gz"][0]["wav"])


@pytest.mark.parametrize("name", sorted(expected("kaldi").keys() - {"read_with"}))
def test_kaldi(name):
    entries = expected("kaldi")[name]
    is_audio = name.startswith(("wav", "flac"))
    seqs = read("KaldiDirDataset", f"kaldi/{name}", audio=RAW if is_audio else None)
    assert tags(seqs) == list(entries)
    for seq, facts in zip(seqs, entries.values(), strict=True):
        array = seq.data["data"]
        assert seq.data["raw"] == TEXTS[int(seq.tag[-1])]
        if is_audio:
            array = array[:, 0] * (32768 if facts["dtype"] == "int16" else 1)
        assert_facts(array, facts)


@pytest.mark.parametrize("name", ["feats", "feats_cm", "feats_cm2", "feats_cm3", "feats_text", "ali", "xvector"])
def test_an_ark_needs_no_scp(name):
    by_scp = contents(spec("KaldiDirDataset", f"kaldi/{name}.scp", audio=None))
    assert contents(spec("KaldiDirDataset", f"kaldi/{name}.ark", audio=None)) == by_scp


@pytest.mark.parametrize("name", CORPORA)
def test_the_contract(name):
    check_dataset(CORPORA[name] | {"targets": BYTES, "seq_ordering": "laplace:2"})


def test_mixed_and_padded_cuts_sort_by_their_whole_length():
    seqs = read("LhotseDataset", "lhotse/cuts_variants.jsonl", audio=None, seq_ordering="sorted")
    assert tags(seqs)[-3:] == ["mixed", "padded", "multi"]


@pytest.mark.parametrize("name", [name for name in CORPORA if name != "cuts"])  # Those have several sample rates.
def test_sorting_goes_by_length(name):
    lengths = [len(data["data"]) for _, data in contents(CORPORA[name] | {"seq_ordering": "sorted_reverse"})]
    assert lengths == sorted(lengths, reverse=True)


def test_corpora_join_by_their_tags():
    members = {"audio": CORPORA["files"] | {"seq_ordering": "sorted_reverse"}, "kaldi": CORPORA["arks"]}
    data_map = {"data": ("audio", "data"), "ali": ("kaldi", "ali")}
    joined = {"class": "MetaDataset", "datasets": members, "data_map": data_map, "seq_order_control_dataset": "audio"}
    lengths = [(len(data["data"]), len(data["ali"])) for _, data in contents(joined)]
    assert lengths == [(2800, 18), (2400, 15), (2000, 12), (1600, 9)]


@pytest.mark.parametrize("name", CORPORA)
def test_cached_files_read_the_same(name):
    path = CORPORA[name]["path"]
    marked = [CachedFile(item) for item in path] if isinstance(path, list) else CachedFile(path)
    assert contents(CORPORA[name] | {"path": marked}) == contents(CORPORA[name])


@pytest.mark.parametrize(("name", "folder"), [("shar", "shar"), ("tarred", "nemo"), ("files", "audio")])
def test_it_is_the_copies_that_are_read(name, folder):
    with open_dataset(CORPORA[name] | {"path": CachedFile(CORPORA[name]["path"])}) as dataset:
        shutil.rmtree(folder)
        assert texts(dataset.epoch(1))[:4] == TEXTS


@pytest.fixture
def server(corpora):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=corpora)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.mark.parametrize(
    ("name", "paths"),
    [
        ("shar", ["shar/cuts.{000000..000001}.jsonl.gz", "shar/recording.{000000..000001}.tar"]),
        ("tarred", ["nemo/tarred/tarred_audio_manifest.json", "nemo/tarred/audio_{0..1}.tar"]),
        ("webdataset", [SHARDS, "webdataset/packed.tar.gz"]),
        ("files", ["audio/utt{0..3}.wav"]),
    ],
)
def test_urls_read_the_same(server, name, paths):
    assert contents(CORPORA[name] | {"path": [f"{server}/{path}" for path in paths]}) == contents(CORPORA[name])


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("LhotseDataset", ["shar/cuts.000000.jsonl.gz", "shar/cuts.000001.jsonl.gz"]),
        ("NemoManifestDataset", [f"nemo/tarred/sharded_manifests/manifest_{number}.json" for number in (0, 1)]),
        ("WebDataset", ["webdataset/shard-000000.tar", "webdataset/shard-000001.tar"]),
    ],
)
def test_shards_are_distributed_over_epochs(name, files):
    distributed = {
        "class": "DistributeFilesDataset",
        "files": files,
        "get_sub_epoch_dataset": lambda paths: spec(name, list(map(CachedFile, paths)), seq_ordering="default"),
        "partition_epoch": 2,
    }
    with open_dataset(distributed) as dataset:
        epochs = [tags(dataset.epoch(number)) for number in (1, 2)]
    assert epochs == [tags(read(name, file)) for file in files]


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("shar", "shar/recording.000001.tar"),
        ("tarred", "nemo/tarred/audio_1.tar"),
        ("webdataset", "webdataset/shard-000001.tar"),
        ("webdataset", "webdataset/packed.tar.gz"),
        ("arks", "kaldi/ali.ark"),
        ("files", "audio/utt2.wav"),
    ],
)
@pytest.mark.parametrize("is_read_first", [True, False])
def test_a_file_that_changes_while_it_is_open_is_an_error(name, file, is_read_first):
    with open_dataset(CORPORA[name] | {"skip_bad_seqs": 10}) as dataset:
        if is_read_first or name == "files":  # A loose file has no index that could get stale.
            list(dataset.epoch(1))
        with open(file, "ab") as opened:
            opened.write(bytes(512))
        with pytest.raises(UserError, match=f"{os.path.basename(file)} has changed since it was opened"):
            list(dataset.epoch(2))


def test_the_fingerprint_tells_a_changed_shard_but_not_a_copy():
    def mark(path):
        with open_dataset(spec("LhotseDataset", path)) as dataset:
            return fingerprint(dataset.epoch(1))

    before = mark("shar")
    assert differences(before, mark(shutil.copytree("shar", "copy"))) == []
    os.truncate("copy/recording.000001.tar", 20480)
    assert differences(before, mark("copy"))


def with_shared_generator(audio, sample_rate, random_state):
    return audio * np.random.uniform(0.5, 1)


def test_a_callback_that_draws_from_numpys_own_generator_gives_the_same_each_time():
    augmented = CORPORA["shar"] | {"audio": RAW | {"pre_process": with_shared_generator}}
    assert contents(augmented) == contents(augmented) != contents(CORPORA["shar"])
