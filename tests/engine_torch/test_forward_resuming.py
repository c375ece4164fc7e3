"""The forward task after a stop, on several ranks, and with filters."""

import json
import random
import signal
from pathlib import Path

import pytest

from engine_torch.helpers import exit_status, run, start_fork, write_config
from engine_torch.ranks import run_ranks

# Notes what each process computes, and writes all that the callback gets to `results.json`.
FORWARD = """
import json
from returnn_core import Vocabulary

task, forward_data, allow_random_model_init = "forward", {"class": Frames, "size": 14}, True
RANK = int(os.environ.get("RANK", 0))
classes = Dim(4, name="classes", vocab=Vocabulary(None, labels=list("abcd"), unknown_label=None))
steps = []

def forward_step(*, model, extern_data, **_):
    steps.append(None)
    if os.environ.get("STOP", "").endswith(f":{RANK}:{len(steps)}"):
        os.kill(os.getpid(), signal.Signals[os.environ["STOP"].split(":")[0]])
    tags, data, context = extern_data["seq_tag"].raw_tensor, extern_data["data"], get_run_ctx()
    with open(f"computed.{RANK}", "a") as file:
        print(*tags, file=file)
    best = convert_to_tensor(model(data.raw_tensor).argmax(-1), dims=data.dims[:2], sparse_dim=classes)
    context.mark_as_default_output(best)
    context.mark_as_output(np.array([f"é {tag}" for tag in tags], object), "text", dims=[batch_dim])
    context.mark_as_output(model(data.raw_tensor)[:, 0], "first", dims=[batch_dim, classes])

class forward_callback(ForwardCallback):
    def init(self, *, model):
        self.results = []
        model[3].bias.add_(torch.tensor([0.0, 0.3, 0.0, 0.0]))

    def process_seq(self, *, seq_tag, outputs):
        best = outputs["output"]
        assert best.sparse_dim is classes and outputs["first"].dims == (classes,)
        text = best.sparse_dim.vocab.get_seq_labels(best.raw_tensor)
        length = int(best.dims[0].dyn_size_ext.raw_tensor)
        others = [outputs[name].raw_tensor.tolist() for name in ("text", "first")]
        self.results.append([seq_tag, text, length, *others])

    def finish(self):
        if os.environ.get("STOP") == "finish":
            raise KeyboardInterrupt
        with open("results.json", "x") as file:
            json.dump(self.results, file)
"""
RESUMING = "forward_resume_dir = 'journal'"
TOGETHER = "torch_distributed = {'timeout_sec': 100}"
JOURNAL = Path("journal/forward.journal")


def take_results():
    results = json.loads(Path("results.json").read_text())
    Path("results.json").unlink()
    return results


def take_computed(rank=0):
    path = Path(f"computed.{rank}")
    tags = path.read_text().split() if path.exists() else []
    path.unlink(missing_ok=True)
    return tags


@pytest.fixture
def expected():
    run(FORWARD)
    assert len(take_computed()) == 14
    return take_results()


@pytest.fixture
def stopped(expected, monkeypatch):
    """After two batches of three sequences."""
    with monkeypatch.context() as patch:
        patch.setenv("STOP", "SIGTERM:0:2")
        run(FORWARD, RESUMING, status=128 + signal.SIGTERM)
    assert len(take_computed()) == 6 and not Path("results.json").exists()


def test_after_a_kill_only_the_rest_is_computed_and_nothing_is_left(expected):
    write_config(FORWARD, RESUMING)
    assert exit_status(start_fork(STOP="SIGKILL:0:3")) == -signal.SIGKILL
    run(FORWARD, RESUMING)
    assert take_results() == expected
    assert take_computed() == [tag for tag, *_ in expected]
    assert not Path("journal").exists()


def test_the_batches_may_shrink_on_resuming(expected, stopped, capsys):
    run(FORWARD, RESUMING, "max_seqs = 2")
    assert [result[:4] for result in take_results()] == [result[:4] for result in expected]
    assert len(take_computed()) == 8
    assert "The config keys 'max_seqs' have changed" in capsys.readouterr().out


def test_a_callback_that_fails_at_its_end_costs_one_batch(expected, monkeypatch):
    monkeypatch.setenv("STOP", "finish")
    run(FORWARD, RESUMING, status=130)
    monkeypatch.delenv("STOP")
    take_computed()
    run(FORWARD, RESUMING)
    assert take_results() == expected and len(take_computed()) == 3


def test_a_journal_that_is_cut_or_altered_anywhere_gives_the_same_results(expected, stopped):
    whole, draws = JOURNAL.read_bytes(), random.Random(1)
    for trial in range(12):
        place = draws.randrange(30, len(whole))
        rest = bytes([whole[place] ^ 0x40]) + whole[place + 1 :] if trial % 2 else b""
        JOURNAL.parent.mkdir(exist_ok=True)
        JOURNAL.write_bytes(whole[:place] + rest)
        run(FORWARD, RESUMING)
        assert take_results() == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("random_seed = 7", "the weights are those of another checkpoint"),
        ("forward_data['size'] = 15", "from another forward task"),
        ("sort_dataset = False", "order"),
        ("chunking = 2", "chunking"),
    ],
)
def test_a_journal_of_another_task_is_refused_and_kept(stopped, error_of, change, message):
    before = JOURNAL.read_bytes()
    assert message in error_of(FORWARD, RESUMING, change)
    assert JOURNAL.read_bytes() == before


def test_a_step_without_outputs_cannot_resume(error_of):
    assert "has nothing to keep" in error_of(FORWARD, RESUMING, "forward_step = lambda **_: None")


def test_three_ranks_divide_the_batches_and_keep_the_order(expected):
    write_config(FORWARD, TOGETHER)
    run_ranks(3)
    assert take_results() == expected
    tags = [tag for tag, *_ in expected]
    assert [take_computed(rank) for rank in range(3)] == [tags[:3] + tags[9:12], tags[3:6] + tags[12:], tags[6:9]]


def test_ranks_carry_on_from_one_process_and_stop_together(expected, stopped):
    write_config(FORWARD, RESUMING, TOGETHER)
    run_ranks(2, status=128 + signal.SIGTERM, STOP="SIGTERM:1:1")
    assert len(take_computed(0)) == len(take_computed(1)) == 3
    run(FORWARD, RESUMING)
    assert take_results() == expected and len(take_computed()) == 2


def test_a_step_that_writes_by_itself_runs_on_rank_0_alone():
    step = "forward_step = lambda extern_data, **_: print('STEP', RANK, len(extern_data['seq_tag'].raw_tensor))"
    write_config(FORWARD, TOGETHER, step, "forward_callback = ForwardCallback")
    output = run_ranks(2)
    assert (output.count("STEP 0 3"), output.count("STEP 0 2"), output.count("STEP 1")) == (4, 1, 0)


def test_sequences_beyond_the_last_bucket_get_a_result():
    buckets = "torch_batching = {'class': 'BucketOrderingIterDataPipe', 'buckets': [(4, 3)], 'length_key': 'data'}"
    run(FORWARD, buckets)
    assert len(take_results()) == 14
    run(FORWARD, buckets, "allow_skipping_seqs_in_forward = True")
    assert len(take_results()) == 9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("chunking, min_chunk_size = 4, 3", "min_chunk_size would leave sequences out"),
        ("chunking, random_chunk_start = 4, True", "random_chunk_start would leave sequences out"),
        ("allow_random_model_init = False", "there is no checkpoint such as models/epoch.001.pt"),
    ],
)
def test_what_would_give_too_few_or_untrained_results_is_refused(error_of, change, message):
    assert message in error_of(FORWARD, change)


def test_a_batching_function_may_not_drop_sequences(error_of):
    function = "torch_batching = lambda dataset, **_: ([seq] for seq in dataset if len(seq['data']) > 2)"
    assert "has left only 11 of 14 sequences" in error_of(FORWARD, function)
    assert not Path("results.json").exists()
