import pickle
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.helpers import Bare, Measured, dataset
from returnn_core import Config, Dataset, Seq, UserError, open_dataset
from returnn_core.kit import Corpus, PackedStrings, global_config_ctx


class Noisy(Measured):
    def read(self, indices, epoch):
        tags = [self.names[i] for i in indices]
        return [Seq(t, {"data": g.rand(2)}) for t, g in zip(tags, epoch.random_states(tags), strict=True)]


def tags(opened, epoch=1):
    return [seq.tag for seq in opened.epoch(epoch)]


def test_every_way_to_describe_a_dataset():
    spec = {"class": Bare, "lengths": [1, 2]}
    with global_config_ctx(Config({"spec": spec, "Bare": Bare})):
        forms = [
            spec,
            lambda: spec,
            Bare([1, 2]),
            open_dataset(spec),
            "config:spec",
            "{'class': Bare, 'lengths': [1, 2]}",
        ]
        assert [tags(open_dataset(form)) for form in forms] == [["seq-0", "seq-1"]] * len(forms)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"class": "HDFDatset"}, "Did you mean 'HDFDataset'"),
        ({"files": []}, "no 'class'"),
        ({"class": Bare}, "Bare needs the option 'lengths'"),
        ({"class": Bare, "lengths": [1], "partition_epochs": 2}, "Did you mean 'partition_epoch'"),
        ({"class": Bare, "lenghts": [1]}, "Did you mean 'lengths'"),
        ({"class": Bare, "lengths": [1], "window": 3}, "no option 'window'"),
        ({"class": Bare, "lengths": [1], "shuffle_frames_of_nseqs": 2}, "no option 'shuffle_frames_of_nseqs'"),
        ({"class": object}, "not a dataset source"),
        (None, "Expected a dataset"),
        ("config:nothing", "Cannot read the dataset"),
    ],
)
def test_mistakes_name_the_nearest_valid_choice(spec, message):
    with pytest.raises(UserError, match=message):
        open_dataset(spec, name="train")


def test_closing_happens_once_and_also_when_opening_fails():
    source = Bare([1])
    with open_dataset(source) as opened:
        assert source.closed == 0
    opened.close()
    assert source.closed == 1

    class Failing(Dataset):
        def __init__(self, options):
            super().__init__(options)
            self.open_member(source, "inner")
            raise UserError("No.")

        def plan(self, number):
            raise NotImplementedError

    with pytest.raises(UserError, match=r"^Dataset 'train': No\.$"):
        open_dataset({"class": Failing}, name="train")
    assert source.closed == 2


def test_a_pickled_dataset_reopens_with_its_options():
    opened = open_dataset({"class": Measured, "lengths": [3, 1, 2]}, defaults={"seq_ordering": "sorted"})
    assert tags(pickle.loads(pickle.dumps(opened))) == ["seq-1", "seq-2", "seq-0"]


def test_random_draws_depend_on_seed_tag_and_repeat_alone():
    def draws(epoch=1, threads=2, **options):
        found = {}
        for _, seq in dataset([1] * 30, Noisy, **options).epoch(epoch).numbered(threads=threads):
            found.setdefault(seq.tag, []).append(seq.data["data"][0])
        return found

    plain = draws()
    assert len({values[0] for values in plain.values()}) == 30
    assert plain == draws(threads=0) == draws(seq_ordering="random") == draws(epoch=5, fixed_random_seed=1)
    assert plain["seq-0"] != draws(epoch=2)["seq-0"]
    first, second = draws(repeat_epoch=2)["seq-7"]
    assert first == plain["seq-7"][0] != second


def test_unreadable_sequences_stop_the_epoch_unless_there_is_a_budget(caplog):
    with pytest.raises(UserError, match=r"Dataset 'dev': seq-5 is damaged\..*skip_bad_seqs"):
        tags(dataset([1] * 40, bad=[5, 30], name="dev"))
    with pytest.raises(UserError, match="seq-30 is damaged"):
        tags(dataset([1] * 40, bad=[5, 30], skip_bad_seqs=1))
    with global_config_ctx(Config({"skip_bad_seqs": 2})):
        opened = dataset([1] * 40, bad=[5, 30])
    assert tags(opened) == tags(opened, 2) == [f"seq-{i}" for i in range(40) if i not in (5, 30)]
    assert "(2 of at most 2): seq-30 is damaged" in caplog.text


def test_an_abandoned_epoch_leaves_no_thread_and_has_not_read_everything():
    before = threading.active_count()
    opened = dataset([1] * 50_000)
    assert next(iter(opened.epoch(1))).tag == "seq-0"
    assert threading.active_count() == before
    assert len(opened.source.reads) < 10_000


TAGS = st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=3), max_size=20)


@given(TAGS)
def test_packed_strings_behave_like_a_list(strings):
    packed = PackedStrings.of(strings)
    assert list(packed) == [packed[i] for i in range(-len(strings), 0)] == strings
    assert packed[1::2] == strings[1::2]
    assert packed == pickle.loads(pickle.dumps(packed)) != PackedStrings.of([*strings, ""])


class Colliding(str):
    def __hash__(self):
        return 1


@given(TAGS, TAGS)
def test_tag_lookup_equals_a_dict(stored, wanted):
    index = {tag: i for i, tag in enumerate(stored)}
    corpus = Corpus(len(stored), lambda: PackedStrings.of(stored))
    assert corpus.lookup(wanted + stored).tolist() == [index.get(tag, -1) for tag in wanted + stored]
    assert corpus.tag_ids().tolist() == [stored.index(tag) for tag in stored]


def test_tag_lookup_survives_equal_hashes():
    stored = [Colliding(tag) for tag in "abc"]
    corpus = Corpus(3, lambda: stored)
    assert np.array_equal(corpus.lookup([*stored[::-1], Colliding("d")]), [2, 1, 0, -1])
    assert corpus.repeats == {}
