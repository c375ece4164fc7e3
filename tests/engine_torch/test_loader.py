import gc
import pickle
import random
import re
import threading
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from returnn_core import BadSequenceError, Seq, Stream, UserError, open_dataset
from returnn_core_engine_torch import DataLoader


class Clips:
    """Like audio with speed perturbation: no metadata, and a length that changes with the epoch."""

    def __init__(self, size=40, bad=()):
        self.streams = {
            "data": Stream("float32", (2,)),
            "classes": Stream("uint16", sparse=True, dim=5),
            "raw": Stream("string"),
        }
        self.durations, self.bad, self.reads = np.random.RandomState(size).randint(20, 90, size), bad, []

    def __len__(self):
        return len(self.durations)

    def tags(self):
        return [f"clip-{index}" for index in range(len(self))]

    def frames(self, index, generator):
        return int(3 * self.durations[index] * generator.choice([0.9, 1, 1.1]))

    def read(self, indices, epoch):
        self.reads += indices.tolist()
        if set(self.bad) & set(indices.tolist()):
            raise BadSequenceError("It is damaged.")
        tags, seqs = [f"clip-{index}" for index in indices], []
        for index, tag, generator in zip(indices, tags, epoch.random_states(tags), strict=True):
            data = generator.rand(self.frames(index, generator), 2).astype("float32")
            seqs.append(Seq(tag, {"data": data, "classes": np.arange(3, dtype="uint16"), "raw": np.array(tag)}))
        return seqs


class TimedClips(Clips):
    def sort_lengths(self):
        return self.durations


class ExactClips(Clips):
    def frames(self, index, generator):
        return 3 * self.durations[index]

    def lengths(self):
        return {"data": 3 * self.durations, "classes": np.full(len(self), 3)}


def streamed(size):
    inner = {"class": Clips, "size": size, "seq_ordering": "random"}
    return {"class": "PostprocessingDataset", "dataset": inner, "map_seq_stream": lambda seqs, **_: iter(seqs)}


def rows(batches):
    """Each sequence's tag with its data."""
    return [
        (tag, batch.data["data"][row, : batch.lengths["data"][row]].numpy().tobytes())
        for batch in batches
        if not batch.is_filler
        for row, tag in enumerate(batch.tags)
    ]


def ranks(spec, size, **options):
    return [DataLoader(spec, rank=rank, world_size=size, **options) for rank in range(size)]


def test_a_batch_has_tensors_and_texts():
    batch = next(iter(DataLoader(ExactClips(), batch_size=None, max_seqs=3)))
    expected = list(islice(open_dataset(ExactClips()).epoch(1), 3))
    assert batch.tags == batch.texts["raw"] == ["clip-0", "clip-1", "clip-2"]
    assert rows([batch]) == [(seq.tag, seq.data["data"].tobytes()) for seq in expected]
    assert batch.data["classes"].dtype == torch.int32
    moved = batch.to("meta")
    assert {tensor.device.type for tensor in [*moved.data.values(), *moved.lengths.values()]} == {"meta"}


@pytest.mark.parametrize("seed", range(32))
def test_each_sequence_comes_once_however_often_the_ranks_change(seed):
    draw = random.Random(seed)
    size, epoch = draw.choice([1, 2, 17, 60]), draw.randint(1, 3)
    specs = [{"class": cls, "size": size, "seq_ordering": "laplace:.10"} for cls in (TimedClips, ExactClips)]
    spec = [*specs, {"class": Clips, "size": size, "seq_ordering": "random"}, streamed(size)][seed % 4]
    options = {"batch_size": draw.choice([400, 1000, None]), "max_seqs": draw.choice([2, 7]), "num_threads": seed % 3}
    options |= draw.choice([{}, {}, {"chunking": {"data": 100}}, {"min_seq_length": {"data": 50}}])
    alone = DataLoader(spec, **options)
    alone.set_epoch(epoch)
    state, batches = alone.state_dict(), []
    for steps in [draw.randint(0, 3), draw.randint(0, 3), None]:
        loaders = ranks(spec, draw.randint(1, 5), **options)
        for loader in loaders:
            loader.load_state_dict(state)
            loader.set_epoch(epoch)
        taken = [list(islice(loader, steps)) for loader in loaders]
        assert len({len(own) for own in taken}) == 1
        assert all(loader.state_dict() == loaders[0].state_dict() for loader in loaders)
        torch.save(loaders[-1].state_dict(), "state.pt")
        state = torch.load("state.pt")
        batches += [batch for own in taken for batch in own]
    assert Counter(rows(batches)) == Counter(rows(alone))
    assert all(batch.data["data"][..., 0].numel() <= (options["batch_size"] or np.inf) for batch in batches)
    assert Path("state.pt").stat().st_size < 4000


@pytest.mark.parametrize("cls", [Clips, TimedClips, ExactClips])
@pytest.mark.parametrize("size", [1, 3])
def test_resuming_jumps_to_the_same_batches(cls, size):
    options = {"batch_size": 1000, "rank": size - 1, "world_size": size}
    whole = list(DataLoader(cls(400), **options))
    stopped = DataLoader(cls(400), **options)
    list(islice(stopped, len(whole) - 2))
    source = cls(400)
    resumed = DataLoader(source, **options)
    resumed.load_state_dict(stopped.state_dict())
    assert rows(resumed) == rows(whole[-2:])
    assert len(source.reads) < 50
    assert rows(resumed) == rows(whole)


def test_a_rank_decodes_only_its_share_and_the_probes():
    source = TimedClips(400)
    loader = DataLoader(source, batch_size=1000, rank=1, world_size=4)
    batches = list(loader)
    assert len(batches) == len(loader)
    assert len(source.reads) <= sum(len(batch.tags) for batch in batches) + 16


def test_ranks_plan_real_audio_from_its_durations():
    soundfile = pytest.importorskip("soundfile")
    generator, index, decoded = np.random.RandomState(1), [], []
    with zipfile.ZipFile("tones.zip", "w") as archive:
        for number, samples in enumerate(generator.randint(2000, 9000, 90).tolist()):
            soundfile.write("clip.wav", generator.rand(samples) - 0.5, 8000)
            archive.write("clip.wav", f"tones/{number}.wav")
            index.append({"file": f"{number}.wav", "text": "a", "duration": samples / 8000})
        archive.writestr("tones.txt", repr(index))

    def stretch(audio, *, random_state, **_):
        decoded.append(len(audio))
        return np.resize(audio, int(len(audio) * random_state.uniform(0.9, 1.1)))

    audio = {"features": "raw", "pre_process": stretch}
    spec = {"class": "OggZipDataset", "path": "tones.zip", "audio": audio, "targets": None, "seq_ordering": "random"}
    expected = rows(DataLoader(spec, batch_size=30000))
    decoded.clear()
    batches = [batch for loader in ranks(spec, 3, batch_size=30000) for batch in loader]
    assert Counter(rows(batches)) == Counter(expected)
    assert max(batch.data["data"].numel() for batch in batches) <= 30000
    assert 90 <= len(decoded) < 2 * 90


def test_metadata_that_does_not_tell_the_lengths_is_not_used():
    source = TimedClips(100)
    source.sort_lengths = lambda: source.durations[::-1]
    batches = list(DataLoader(source, batch_size=1000, rank=0, world_size=2))
    assert set(source.reads) == set(range(100))
    assert max(batch.data["data"][..., 0].numel() for batch in batches) <= 1000


def test_a_filler_stands_in_for_a_missing_or_unreadable_batch():
    spec = {"class": ExactClips, "size": 3, "bad": [0], "skip_bad_seqs": 1}
    first, second = map(list, ranks(spec, 2, batch_size=None, max_seqs=1))
    assert [batch.tags for batch in first + second] == [["<filler>"], ["clip-2"], ["clip-1"], ["<filler>"]]
    assert torch.equal(first[0].data["data"], second[0].data["data"])
    assert [batch.tags for batch in DataLoader(spec, batch_size=None, max_seqs=1)] == [["clip-1"], ["clip-2"]]


def test_len_is_given_where_no_reading_is_needed():
    source = ExactClips()
    loader = DataLoader(source, batch_size=700)
    count = len(loader)
    assert not source.reads
    assert count == sum(1 for _ in loader)
    assert len(DataLoader(Clips(), batch_size=None, max_seqs=3, rank=0, world_size=4)) == 4
    for spec in [Clips(), streamed(5)]:
        with pytest.raises(TypeError, match="not known"):
            len(DataLoader(spec, batch_size=700))


def test_epochs_are_those_of_the_dataset():
    spec = {"class": Clips, "seq_ordering": "random", "partition_epoch": 2}
    loader = DataLoader(spec, batch_size=700)
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    loader.set_epoch(2)
    expected = [(seq.tag, seq.data["data"].tobytes()) for seq in open_dataset(spec).epoch(2)]
    assert rows(loader) == rows(pickle.loads(pickle.dumps(loader))) == expected
    loader.load_state_dict(loader.state_dict())
    assert list(loader) == []


@pytest.mark.parametrize(("size", "count"), [(8, 1), (1000, 0)])
def test_a_batch_size_that_seems_to_count_sequences_gets_one_warning(caplog, size, count):
    list(DataLoader({"class": Clips()}, batch_size=size))
    assert caplog.text.count("counts frames") == count


def test_a_changed_dataset_gets_a_warning():
    state = DataLoader(Clips(40), batch_size=700).state_dict()
    with pytest.warns(UserWarning, match="changed from 40 to 41"):
        DataLoader(Clips(41), batch_size=700).load_state_dict(state)


def test_abandoned_iterators_leave_no_threads():
    gc.collect()
    before = set(threading.enumerate())
    with DataLoader(Clips(400), batch_size=300, num_threads=2) as loader:
        for _ in loader:
            assert set(threading.enumerate()) - before
            break
        assert set(threading.enumerate()) <= before
        held = iter(loader)
        next(held)
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: DataLoader(Clips(), batch_size=9, rank=2, world_size=2), "rank is 2 and world_size is 2"),
        (lambda: list(DataLoader(Clips(), batch_size=9, world_size=2)), "Give both"),
        (lambda: DataLoader(Clips(), batch_size=9).set_epoch(0), "count from 1"),
        (lambda: DataLoader(Clips(), batch_size=9).load_state_dict({"model": 1}), "not the state of a DataLoader"),
        (lambda: DataLoader(Clips(), batch_size=9).load_state_dict({"version": 2, "epoch": 1}), "version 2"),
        (lambda: DataLoader({"class": Clips, "chunking": "5"}, batch_size=9), "Pass chunking to the DataLoader"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UserError, match=message):
        mistake()


def test_the_examples_of_the_manual_run():
    pytest.importorskip("lightning")
    page = (Path(__file__).parents[2] / "docs/own-loops.md").read_text()
    names = {"__name__": "manual"}
    for example in re.findall(r"```python\n(.*?)```", page, re.S):
        exec(example, names)
    assert torch.load("state.pt")["loader"]["epoch"] == 2
    assert names["trainer"].current_epoch == 2
    assert names["batch"].data["classes"].shape == (8,)
