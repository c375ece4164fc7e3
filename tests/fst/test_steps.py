import logging
import math
import pickle

import pytest
import torch

from returnn_core import UserError, Vocabulary
from returnn_core_fst import Fst
from support import ROOT

FILES = ROOT / "tests" / "conformance" / "datasets-2" / "fst"


@pytest.fixture
def lexicon():
    return Fst.read(FILES / "lexicon.symbols.fst")


def test_types_and_shapes(lexicon):
    step = lexicon.transition(torch.tensor([[0], [6]]), torch.tensor([2, 5, 0]))
    assert [part.dtype for part in step] == [torch.int32, torch.int32, torch.float32]
    assert step.states.tolist() == [[1, -1, 0], [7, 4, 6]]
    assert lexicon.transition(0, 4).outputs.item() == 55
    assert lexicon.transition([], []).states.shape == (0,)


def test_a_step_for_all_labels_adds_an_axis(lexicon):
    states = torch.tensor([[0, -1], [7, 6]])
    step = lexicon.transition_all(states, torch.arange(8))
    for label in range(8):
        for whole, single in zip(step, lexicon.transition(states, torch.full((2, 2), label)), strict=True):
            assert torch.equal(whole[..., label], single)


def test_numbers_out_of_range_never_reach_another_state(lexicon):
    step = lexicon.transition([0, 1, -(2**33), -7], [2**31 + 1, 2 - 2**31, 2, 0])
    assert step.states.tolist() == [-1] * 4
    assert lexicon.final_weights([-1, 0, 1]).tolist() == [math.inf, 0, math.inf]


def test_mistakes_are_named(lexicon):
    with pytest.raises(UserError, match=r"no state 8 in .*which has 8 states"):
        lexicon.transition([0, 8], [1, 1])
    with pytest.raises(UserError, match="no state 8"):
        lexicon.final_weights([8])
    with pytest.raises(UserError, match=r"inputs are of type torch\.float32"):
        lexicon.transition([0], [1.5])
    with pytest.raises(UserError, match="use transition_all"):
        lexicon.transition([0, 1], [1, 2, 3])
    with pytest.raises(UserError, match="no output symbol for -1"):
        lexicon.words([5, -1])


def test_it_computes_where_the_states_are(lexicon):
    states = torch.zeros(3, dtype=torch.int32, device="meta")
    results = [*lexicon.transition_all(states, lexicon.label_map(list("tea"))), lexicon.final_weights(states)]
    assert {result.device.type for result in results} == {"meta"}


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_same(lexicon):
    states, labels = torch.arange(-1, 8), torch.arange(8)
    on_gpu = lexicon.transition_all(states.cuda(), labels)
    assert [part.tolist() for part in on_gpu] == [part.tolist() for part in lexicon.transition_all(states, labels)]


def test_it_can_be_pickled(lexicon):
    assert pickle.loads(pickle.dumps(lexicon)).transition([0], [4]).outputs.tolist() == [55]


def test_label_map(lexicon):
    vocabulary = Vocabulary.create_vocab_from_labels(["t", "x", " ", "a", "<blank>"])
    assert lexicon.label_map(vocabulary, epsilon=["<blank>"]).tolist() == [6, -1, 1, 2, 0]
    assert lexicon.label_map(vocabulary, code_points=True).tolist() == [116, 120, 32, 97, -1]
    with pytest.raises(UserError, match="epsilon has '_'"):
        lexicon.label_map(vocabulary, epsilon=["_"])
    with pytest.raises(UserError, match="None of the labels 'T', 'A'"):
        lexicon.label_map(["T", "A"])
    with pytest.raises(UserError, match="Give a Vocabulary"):
        lexicon.label_map("chars.vocab")
    with pytest.raises(UserError, match="has no input symbols"):
        Fst.read(FILES / "lexicon.fst").label_map(vocabulary)


def test_arcs_that_are_never_followed_get_a_warning(tmp_path, caplog):
    (tmp_path / "text").write_text("0 1 0 0\n0 1 5 5\n0 0 5 5\n0 2 5 5\n")
    with caplog.at_level(logging.WARNING):
        Fst.read(FILES / "lexicon.fst")
        assert not caplog.text
        Fst.read(tmp_path / "text")
    assert "1 arcs with an epsilon input, and 2 that repeat" in caplog.text
