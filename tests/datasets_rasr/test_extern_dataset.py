import ast
import json
from pathlib import Path

import numpy as np
import pytest

from datasets_rasr.helpers import read_all
from datasets_rasr.trainers import SEGMENTS, fake, scripted
from returnn_core import UserError, Vocabulary, open_dataset
from returnn_core.testing import check_dataset


def command_lines(trace):
    records = map(json.loads, trace.read_text().splitlines())
    return [record["argv"] for record in records if "argv" in record]


def test_contract(tmp_path):
    check_dataset(fake(tmp_path, segments=SEGMENTS[:2]), partitions=2, shards=1)


def test_texts_of_the_control_route(tmp_path):
    vocabulary = Vocabulary.create_vocab_from_labels(["B", "É"])
    spec = fake(tmp_path, orth_vocab=vocabulary, orth_post_process=str.upper, str_add_final_zero=True)
    with open_dataset(spec) as dataset:
        first, _, last = dataset.epoch(1)
    assert first.data["orth_classes"].tolist() == [1, 0]
    texts = {key: first.data[key].tobytes().decode() for key in ("orth", "orth0", "speaker_name", "speaker_name0")}
    assert texts == {"orth": "É B", "orth0": "É B\0", "speaker_name": "x", "speaker_name0": "x\0"}
    assert {(dataset.streams[key].dim, len(dataset.streams[key].labels)) for key in texts} == {(256, 256)}
    assert (len(last.data["orth"]), len(last.data["speaker_name"])) == (0, 0)


class Dice(Vocabulary):
    def split(self, text, random_state):
        return random_state.choice(self.labels, 5)


def test_a_vocabulary_draws_from_the_epochs_seed_also_after_resuming(tmp_path):
    with open_dataset(fake(tmp_path, orth_vocab=Dice.create_vocab_from_labels(list("abcdef")))) as dataset:
        drawn = [seq.data["orth_classes"].tolist() for _, seq in dataset.epoch(7).numbered(start=1)]
    assert drawn == np.random.RandomState(7).choice(6, (3, 5))[1:].tolist()


def test_target_maps_and_skipping(tmp_path):
    spec = fake(tmp_path, target_maps={"orth": {"é b": 1, "": 0}})
    assert read_all(spec | {"skip_bad_seqs": 1}, "orth") == {"c/1": [1, 1, 1], "c/3": [0, 0]}
    with pytest.raises(UserError, match=r"Segment 'c/2': target_maps\['orth'\] does not list 'b'"):
        read_all(spec)


def test_window_and_an_unknown_class_count(tmp_path):
    with open_dataset(fake(tmp_path, "trainer-output-dimension=0", route="trainer", window=2)) as dataset:
        assert (dataset.streams["data"].dim, dataset.streams["classes"].dim) == (3, None)
        assert next(iter(dataset.epoch(1))).data["data"].tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 0]]


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.setenv("MORE", "--a='1 2' --b")
    spec = fake(tmp_path, f"fake-trace={tmp_path}/trace", partitionEpoch=2, random_seed_offset=10)
    starts = iter(range(9))
    spec["sprintConfigStr"] += ["$MORE", "--c=$(X)", lambda: f"--start={next(starts)}"]
    assert list(read_all(spec, epoch=4)) == ["c/2"]
    opening, epoch = command_lines(tmp_path / "trace")
    assert opening[3:8] == ["--a=1 2", "--b", "--c=$(X)", "--start=0", "--*.seed=10"]
    assert epoch[6:10] == ["--start=1", "--*.seed=11", "--*.corpus.partition=2", "--*.corpus.select-partition=1"]

    # RASR's Python may be an old one.
    [module] = Path(dict(argument.partition("=")[::2] for argument in epoch)["--*.pymod-path"]).glob("*.py")
    tree = ast.parse(module.read_text(), feature_version=(3, 6))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    assert imported == {"json", "numpy", "os", "struct"}


def test_an_imposed_order_beats_shuffling_and_sorting(tmp_path):
    spec = fake(tmp_path, "*.segment-order-shuffle=true", "*.segment-order-sort-by-time-length=true")
    with open_dataset(spec) as dataset:
        assert [seq.tag for seq in dataset.epoch(1, seq_list=["c/1", "c/3", "c/2"])] == ["c/1", "c/3", "c/2"]
        assert list(dataset.epoch(1, seq_list=[])) == []


def test_a_deviation_from_an_imposed_order(tmp_path):
    with open_dataset(fake(tmp_path, "buffer-size=2", route="trainer")) as dataset:
        with pytest.raises(UserError, match="position 0, RASR was asked for 'c/1' but sent 'c/2'"):
            list(dataset.epoch(1, seq_list=["c/1", "c/2"]))
        with pytest.raises(UserError, match="position 1, RASR was asked for 'c/1' but sent nothing"):
            list(dataset.epoch(1, seq_list=["c/2", "c/1"]))


def test_an_epoch_without_segments_is_empty_even_the_first(tmp_path, caplog):
    (tmp_path / "keep").write_text("c/2\n")
    spec = fake(tmp_path, partition_epoch=2, seq_list_filter_file=tmp_path / "keep", seq_ordering="random")
    with open_dataset(spec) as dataset:
        assert dataset.streams["data"].dim == 1
        assert [[seq.tag for seq in dataset.epoch(number)] for number in (1, 2)] == [[], ["c/2"]]
        with pytest.raises(UserError, match="together with partition_epoch"):
            dataset.epoch(1, seq_list=["c/2"])
    assert "ignores seq_ordering" in caplog.text
    assert read_all(fake(tmp_path, segments=[])) == {}


def test_large_double_precision_features_arrive_whole():
    script = "send(features=np.asfortranarray(np.arange(600_000.0).reshape(3, -1))); control.exit()"
    with open_dataset(scripted(script)) as dataset:
        [seq] = dataset.epoch(1)
    np.testing.assert_array_equal(seq.data["data"], np.arange(600_000, dtype=np.float32).reshape(3, -1).T, strict=True)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("send(features=None)", "extract-features = true"),
        ("send(soft_alignment=([], [], []))", "soft-alignments = false"),
        ("module.init(config='', targetMode='forward-only')", "target-mode forward-only"),
        ("send(alignment=[1, 2])", "2 items, but 3 frames need 3"),
        ("control.init_processing(output_dim=2); send(alignment=[0, 1, 2])", "the class 2, but there are only 2"),
        ("send(alignment=[0, 1, 2]); send()", "It has no alignment"),
        ("send(); send(features=np.ones((5, 3)))", "the dim 5"),
        (r"send(orthography=b'\xe9')", "Segment 's': .* is not UTF-8"),
        ("os.write(int(settings['pymod-config'][3:]), b'a log line')", "wrote other data"),
    ],
)
def test_what_rasr_must_not_send(script, message):
    with pytest.raises(UserError, match=message):
        read_all(scripted(script))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"partitionEpoch": 2, "partition_epoch": 2}, "old name"),
        ({"_num_shards": 2}, "shards"),
        ({"input_stddev": 0}, "input_stddev is 0"),
        ({"timeout": "1"}, "timeout is '1'"),
        ({"target_maps": {"speaker": {"x": 0}}}, "Did you mean 'speaker_name'"),
        ({"sprintConfigStr": "--a='b"}, "cannot be split"),
        ({"sprintConfigStr": lambda: "$NO_SUCH_VARIABLE"}, "not set"),
        ({"sprintConfigStr": [3]}, "the argument 3"),
        ({"orth_vocab": {"labels": ["UNK"]}}, "need an orthography"),
    ],
)
def test_mistakes_show_on_opening(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        open_dataset(fake(tmp_path, route="trainer", **options))
