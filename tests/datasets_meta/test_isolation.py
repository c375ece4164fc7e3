"""Users' callbacks behave as in a process of their own."""

import functools
import importlib
import os
import random
import threading
import time
from random import gauss

import numpy as np
import pytest
from numpy import random as np_random

from datasets_distribute.helpers import distribute, lines, write_files
from datasets_meta.helpers import Table, names, plain, post, seqs_of, table, tags_of, variable
from returnn_core import open_dataset
from returnn_core_datasets_meta import Sequential
from returnn_core_datasets_meta.isolation.inspection import shared_state


def helper():
    return np.random.rand()


def imports_torch():
    import torch.nn.functional

    return torch.nn.functional


def imports_the_frontend():
    import returnn.frontend as rf

    return rf.random_normal


def imports_a_name():
    from numpy.random import RandomState, shuffle

    return RandomState, [shuffle(row) for row in []]


def imports_harmlessly(rng):
    import numpy
    from numpy.random import RandomState

    return numpy.random.default_rng(1).random(), RandomState, rng.random(), random.Random(1).random()


class Augment:
    def __init__(self, draw=None):
        self.draw = draw


class Inherits(Augment):
    @staticmethod
    def other():
        random.seed(1)


@pytest.mark.parametrize(
    ("callback", "expected"),
    [
        (lambda: helper(), "generators"),
        (lambda: gauss(0, 1), "generators"),
        (lambda rng=None: (rng or np_random).normal(), "generators"),
        (lambda distribution: distribution.rvs(), "generators"),
        (functools.partial(max, key=functools.cache(helper)), "generators"),
        (Sequential(Augment([{"draw": np.random.uniform}])), "generators"),
        (Inherits().other, "generators"),
        (Inherits, "generators"),
        (imports_a_name, "generators"),
        (lambda: (helper(), imports_torch()), "torch"),
        (imports_the_frontend, "torch"),
        (imports_harmlessly, None),
        (lambda audio, random_state: np.clip(audio * random_state.random(), -1, 1), None),
        (Augment(np.random.RandomState(1).rand), None),
    ],
)
def test_shared_state_is_found_wherever_the_code_can_reach_it(callback, expected):
    assert shared_state(callback) == expected


def generator_states():
    return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]


def drawing(seq, **_):
    seq["data"].raw_tensor = np.array([np.random.randint(2**30), random.randrange(2**30), os.getpid()], np.int32)
    return seq


@pytest.mark.parametrize(
    "callback", [{"map_seq": drawing}, {"map_seq_stream": lambda seqs, **_: map(drawing, seqs)}], ids=["each", "stream"]
)
def test_global_draws_are_fresh_repeatable_and_leave_this_process_alone(callback):
    before = generator_states()
    with open_dataset(post(table(20), **callback)) as dataset:
        first, second = (np.array([seq.data["data"] for seq in dataset.epoch(number)]) for number in (1, 2))
        resumed = [seq.data["data"].tolist() for _, seq in dataset.epoch(1).numbered(7)]
    assert len(np.unique([first[:, :2], second[:, :2]])) == 80 and resumed == first[7:].tolist()
    assert generator_states() == before and first[0, 2] != os.getpid()


def test_a_variable_that_the_config_sets_in_a_module_reaches_the_process(tmp_path, monkeypatch):
    (tmp_path / "my_augmentation.py").write_text(
        "import numpy as np\nLOW = 0\n"
        "def map_seq(seq, **_):\n"
        "    seq['data'].raw_tensor = np.random.randint(LOW, LOW + 1, 1, np.int32)\n"
        "    return seq\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("my_augmentation")
    module.LOW = 42
    assert seqs_of(post(table(1), map_seq=module.map_seq))[0].data["data"].tolist() == [42]


def test_a_callback_with_a_generator_of_its_own_is_called_in_order():
    generator = np.random.RandomState(3)

    def map_seq(seq, *, seq_idx, **_):
        time.sleep(0.01 * (seq_idx % 2))  # Slow enough for threads, which would overtake each other.
        seq["data"].raw_tensor = generator.randint(2**30, size=1, dtype=np.int32)
        return seq

    with open_dataset(post(table(12), map_seq=map_seq)) as dataset:
        found = [seq.data["data"].item() for _, seq in dataset.epoch(1).numbered(threads=4)]
    assert found == np.random.RandomState(3).randint(2**30, size=12, dtype=np.int32).tolist()


def test_a_callback_that_needs_no_process_stays_here():
    seen = []
    tags_of(post(table(2), map_seq=lambda seq, rng, **_: seen.append(rng.random()) or seq))
    assert len(seen) == 2


def test_torchs_generator_default_dtype_and_autocast_do_not_cross_over():
    torch = pytest.importorskip("torch")

    def augment(seq, **_):
        import torch

        torch.manual_seed(7)
        seq["text"].raw_tensor = np.array(str((torch.rand(1, 1) @ torch.rand(1, 1)).dtype))
        return seq

    before = torch.get_rng_state()
    with open_dataset(post(table(1), map_seq=augment)) as dataset, torch.autocast("cpu"):
        assert [str(seq.data["text"]) for _, seq in dataset.epoch(1).numbered(threads=0)] == ["torch.float32"]
    assert torch.equal(torch.get_rng_state(), before)


class Processed(Table):
    """As any plugin with a callback."""

    def __init__(self, tags, audio):
        super().__init__(tags)
        self.process = audio["pre_process"]

    def read(self, indices, epoch):
        seqs = super().read(indices, epoch)
        for seq, rng in zip(seqs, epoch.random_states([seq.tag for seq in seqs]), strict=True):
            draws = [*self.process(seq.tag, random_state=rng), rng.randint(2**30)]
            seq.data["data"] = np.array(draws, np.int32)
        return seqs


def test_any_plugins_callback_is_isolated_and_its_generator_goes_on():
    def by_global(tag, random_state):
        np.random.seed(int(tag[1:]))
        return np.random.randint(2**30), random_state.randint(2**30)

    def by_own(tag, random_state):
        return np.random.RandomState(int(tag[1:])).randint(2**30), random_state.randint(2**30)

    before = generator_states()
    found, expected = (table(9, audio={"pre_process": f}) | {"class": Processed} for f in (by_global, by_own))
    assert list(map(plain, seqs_of(found))) == list(map(plain, seqs_of(expected)))
    assert generator_states() == before


def test_a_callback_that_cannot_be_sent_stays_with_a_warning(caplog):
    lock = threading.Lock()
    assert tags_of(post(table(2), map_seq=lambda seq, **_: lock and drawing(seq))) == names(2)
    assert "Cannot send map_seq" in caplog.text and "shares torch's state" in caplog.text


def test_functions_that_describe_an_epoch_draw_repeatably_and_leave_the_generators_alone(tmp_path):
    def shuffled(files):
        return lines(random.sample(files, len(files)))

    def ordering(**_):
        return random.choice(["default", "reverse"])

    before = generator_states()
    for spec in [
        distribute(write_files(tmp_path, [1] * 40), shuffled, partition_epoch=4),
        variable(lambda **_: table(np.random.randint(1, 99))),
        table(2, seq_ordering=ordering),
    ]:
        with open_dataset(spec) as dataset:
            forwards = [[seq.tag for seq in dataset.epoch(number)] for number in range(1, 9)]
            backwards = [[seq.tag for seq in dataset.epoch(number)] for number in range(8, 0, -1)]
        assert forwards == backwards[::-1] and len(set(map(tuple, forwards))) > 1
    assert generator_states() == before


def test_a_classic_dataset_that_uses_a_global_generator_gets_a_process():
    pytest.importorskip("returnn_core_compat").install()
    from returnn.datasets.basic import DatasetSeq
    from returnn.datasets.cached2 import CachedDataset2

    class Noise(CachedDataset2):
        num_inputs, num_outputs = 1, {"data": (1, 2)}

        def init_seq_order(self, epoch=None, seq_list=None, seq_order=None):
            super().init_seq_order(epoch=epoch)
            np.random.seed(epoch)
            return True

        def _collect_single_seq(self, seq_idx):
            return DatasetSeq(seq_idx, np.random.rand(1, 1).astype("float32")) if seq_idx < 5 else None

    before = generator_states()
    found = [seq.data["data"].item() for seq in seqs_of({"class": Noise}, 2)]
    assert found == pytest.approx(np.random.RandomState(2).rand(5)) and generator_states() == before
