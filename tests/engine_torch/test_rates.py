"""The learning-rate controls and the score file."""

import contextlib
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine_torch.helpers import run, scores
from returnn_core import Config, UserError
from returnn_core._cli.main import main
from returnn_core_training.job import NewbobKeys, RateKeys
from returnn_core_training.scores import RateSchedule
from returnn_core_training.scores.score_file import EpochData, format_epochs, parse_epochs, read_epochs


def rates(values, control="newbob", **keys):
    config = Config({"learning_rate": 8.0, "learning_rate_control": control, **keys})
    schedule, epochs = RateSchedule(RateKeys.parse(config), NewbobKeys.parse(config)), {}
    schedule.add_listed(epochs, None)
    for epoch, value in enumerate([*values, {}], 1):
        error = value if isinstance(value, dict) else {"dev_loss_x": value}
        epochs[epoch] = EpochData(schedule.base_rate(epochs, epoch), error)
    return [epochs[epoch].learning_rate for epoch in sorted(epochs)]


def test_the_controls():
    assert rates([5, 4, 3.99, 2, 2.5]) == [8, 8, 8, 4, 4, 2]
    assert rates([1, 1, 1], "constant", learning_rates={1: 2, 3: 5}) == [2, 2, 5, 5]
    assert rates([500, 499, 498.995], "newbob_abs") == [8, 8, 8, 4]
    assert rates([2, 1], newbob_relative_error_threshold=-0.7) == [8, 8, 8]
    assert rates([2, 1], newbob_relative_error_threshold=-0.7, newbob_relative_error_div_by_old=True) == [8, 8, 4]
    assert rates([2, 1], newbob_learning_rate_growth=2) == [8, 8, 16]
    assert rates([1, 1, 1], learning_rate_decay=lambda rate: rate - 3, min_learning_rate=4) == [8, 8, 5, 4]
    assert rates([1] * 5, learning_rate_control_min_num_epochs_per_new_lr=2) == [8, 8, 4, 4, 2, 2]
    assert rates([1, 1, 0.993], learning_rate_control_relative_error_relative_lr=True) == [8, 8, 4, 4]
    assert rates([1] * 6, "newbob_multi_epoch", newbob_multi_num_epochs=3) == [8, 8, 8, 4, 4, 4, 2]
    each = {"newbob_multi_update_interval": 1, "newbob_relative_error_grow_threshold": -0.6, "learning_rate_growth": 2}
    assert rates([6, 4, 2], "newbob_multi_epoch", **each) == [8, 8, 8, 16]


def test_scores_that_are_zero_negative_or_not_finite():
    assert rates([1, 0, 0, -1, -1]) == [8, 8, 8, 4, 4, 2]
    assert rates([1, math.nan, 1, -math.inf], learning_rate_growth=2) == [8, 8, 4, 4, 2]


def test_the_choice_of_the_score_is_logged(caplog):
    values = [{"dev_loss_a": 1, "dev_loss_b_output": b, "train_loss": 1} for b in (2, 1)]
    assert rates(values, learning_rate_control_error_measure=["gone", "dev_loss_b"])[-1] == 8
    assert rates(values, learning_rate_control_error_measure="dev_loss_c")[-1] == 4
    assert "'dev_loss_a', 'dev_loss_b_output', 'train_loss'. The rate follows 'dev_loss_a'" in caplog.text
    assert rates([{"dev_loss_a": 1}, {"dev_loss_b": 1}, {}]) == [8, 8, 8, 8]


def test_the_file_wins_over_the_list_with_a_warning(capsys):
    run("learning_rates, num_epochs = [0.1, 0.2], 1")
    run("learning_rates, num_epochs = [0.1, 0.5, 0.3], 4")
    assert [rate for rate, _ in scores().values()] == [0.1, 0.2, 0.3, 0.3]
    assert "for the epochs 2, and it wins" in capsys.readouterr().out


def test_a_changed_learning_rate_loses_to_the_file_with_a_warning_from_run_and_check(capsys):
    run("num_epochs = 1")
    run()
    assert "warning" not in capsys.readouterr().out
    warning = "learning_rate = 0.5 sets no rate, as learning_rates has 0.05 for epoch 1"
    assert main(["check", "config.py", "++learning_rate", "0.5", "++num_epochs", "3"]) == 0
    assert warning in capsys.readouterr().out
    run("learning_rate, learning_rates, num_epochs = 0.5, {4: 0.25}, 5")
    assert warning in capsys.readouterr().out
    assert [rate for rate, _ in scores().values()] == [0.05, 0.05, 0.05, 0.25, 0.25]


@pytest.mark.parametrize("rate", ["-0.1", "nan"])
def test_an_impossible_rate_in_the_file_is_refused(error_of, rate):
    Path("learning_rates").write_text(f"{{2: EpochData(learningRate={rate}, error={{}})}}")
    assert f"epoch 2, from the score file or the control, is {rate}" in error_of()


def test_the_meta_entries():
    run("dynamic_learning_rate = lambda global_train_step, **_: np.float32(1 / (4 + global_train_step))")
    meta = {key.removeprefix(":meta:"): value for key, value in read_epochs("learning_rates")[2].error.items()}
    steps = [meta[key] for key in ("global_train_step", "global_train_step_end", "epoch_num_train_steps")]
    assert (steps, meta["effective_learning_rate"], meta["device"]) == ([4, 8, 4], 0.125, "cpu")
    assert meta.keys() >= {"time", "hostname", "cpu", "distributed", "returnn", "torch", "epoch_train_time_secs"}


def test_the_layout():
    assert format_epochs({2: EpochData(0.2), 1: EpochData(0.1, {"b": math.nan, ":meta:a": "x"})}) == (
        "{\n1: EpochData(learningRate=0.1, error={\n':meta:a': 'x',\n'b': float('nan'),\n}),\n"
        "2: EpochData(learningRate=0.2, error={}),\n}\n"
    )


ERRORS = st.dictionaries(st.text(), st.floats(allow_nan=False), max_size=3)
EPOCHS = st.dictionaries(st.integers(0, 999), st.builds(EpochData, st.floats(0, 1), ERRORS), max_size=3)


@given(EPOCHS, st.data())
def test_what_we_write_reads_back_here_and_through_eval_but_not_when_cut(epochs, data):
    text = format_epochs(epochs)
    assert parse_epochs(text, "file") == epochs
    assert eval(text, {"EpochData": lambda learningRate, error: EpochData(learningRate, error)}) == epochs
    with pytest.raises(UserError):
        parse_epochs(text[: data.draw(st.integers(0, len(text) - 2))], "file")


@given(st.lists(st.sampled_from(["{", "}", "1", ":", "EpochData(", ")", "-", "'a'", ",", "nan", "float(", "**", "\0"])))
def test_any_text_is_read_or_refused(tokens):
    with contextlib.suppress(UserError):
        assert isinstance(parse_epochs("".join(tokens), "file"), dict)


def test_other_spellings():
    text = (
        "\ufeff\r\n  {1: EpochData(learningRate=np.float64(0.5), error={'a': -inf,\r\n'b': numpy.float32(2)})} # c\r\n"
    )
    Path("file").write_bytes(text.encode())
    assert read_epochs("file") == {1: EpochData(0.5, {"a": -math.inf, "b": 2})}
    with pytest.raises(UserError, match="file, line 2: expected a plain number"):
        parse_epochs("{\n1: EpochData(learningRate=len('a'), error={})}", "file")
