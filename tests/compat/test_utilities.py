"""The helpers below `returnn.util`, and the start-up steps of scripts."""

import base64
import copy
import getpass
import gzip
import importlib
import io
import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compat.sisyphus import job
from returnn_core import Config, Dim, Tensor, TensorDict, UserError, get_global_config


def test_keys_that_compare_by_identity():
    from returnn.util.basic import DictRefKeys

    first, twin = [1], [1]
    mapping = DictRefKeys([(first, "a")])
    assert (first in mapping, twin in mapping) == (True, False)
    mapping.update([(twin, "b")])
    mapping[first] = "c"
    assert [(key is first, value) for key, value in mapping.items()] == [(True, "c"), (False, "b")]
    key, duplicate = copy.deepcopy((twin, mapping))
    assert (duplicate[key], list(duplicate.values()), DictRefKeys(name=1)["name"]) == ("b", ["c", "b"], 1)
    with pytest.raises(KeyError):
        mapping[[1]]


def test_frozen_dicts_hash_by_their_items_and_cannot_change():
    from returnn.util.basic import FrozenDict, make_hashable

    frozen = make_hashable({"b": [1, {"c": [2]}], "a": None})
    assert frozen == {"a": None, "b": (1, {"c": (2,)})}
    assert len({frozen, pickle.loads(pickle.dumps(frozen)), FrozenDict(a=None, b=frozen["b"])}) == 1
    for change in (lambda: frozen.__setitem__("a", 1), lambda: frozen.update(a=1), lambda: frozen.pop("a")):
        with pytest.raises(ValueError, match="cannot be changed"):
            change()
    with pytest.raises(TypeError):
        make_hashable([np.zeros(1)])


@pytest.mark.parametrize(("patterns", "kept"), [(None, ["1", "12", "3"]), ([], []), (["1*"], ["1", "12"])])
def test_collected_outputs_drop_the_keys_that_match_no_pattern(patterns, kept):
    from returnn.util.collect_outputs_dict import CollectOutputsDict

    outputs = CollectOutputsDict(allowed_key_patterns=patterns)
    outputs["1"] = 0
    outputs.setdefault("12", 0)
    outputs.update({"3": 0})
    assert list(outputs) == list(copy.deepcopy(outputs)) == kept
    assert outputs.is_key_allowed("3") == (patterns is None)


def test_numbers_and_names_as_returnn_formats_them():
    from returnn.util import basic
    from returnn.util.math import ceil_div

    assert [basic.human_size(n) for n in (800, 801, 10**6, 5e15)] == ["800", "0.8K", "1.0M", "5000.0T"]
    assert [basic.hms_fraction(s) for s in (1.5, 3700.123456)] == ["0:00:01.5000", "1:01:40.1235"]
    assert (basic.hms_fraction(59.99999), basic.hms_fraction(1.55, 0)) == ("0:01:00.0000", "0:00:01")
    names = ["FooBar", "LSTMLayer", "Conv2dX"]
    assert list(map(basic.camel_case_to_snake_case, names)) == ["foo_bar", "lstm_layer", "conv2d_x"]
    assert [ceil_div(a, 3) for a in (-4, 0, 6, 7)] == [-1, 0, 2, 3]
    assert basic.NumbersDict.constant_like(0, basic.NumbersDict({"a": 3})).dict == {"a": 0}
    assert basic.NumbersDict.constant_like(0, basic.NumbersDict(2)).value == 0


def test_pretty_print_cuts_long_values_or_packs_arrays():
    from returnn.util import basic

    array = np.arange(6, dtype="int16").reshape(2, 3)
    assert basic.pretty_print("a" * 20, limit=10) == "'aaaaaa..., len = 20"
    assert basic.pretty_print(array[0]) == "array([0, 1, 2], dtype=int16), shape=(3,)"
    try:
        basic.set_pretty_print_default_limit(float("inf"))
        basic.set_pretty_print_as_bytes(True)
        assert basic.pretty_print(list(range(200))) == str(list(range(200)))
        source = basic.pretty_print(array).rpartition(", shape=")[0]
    finally:
        basic.set_pretty_print_default_limit(300)
        basic.set_pretty_print_as_bytes(False)
    np.testing.assert_array_equal(eval(source, {"numpy": np, "gzip": gzip, "base64": base64}), array, strict=True)


def test_the_progress_bar_shows_on_a_terminal_only():
    from returnn.util.basic import progress_bar_with_time

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal, file = Terminal(), io.StringIO()
    for stream in (terminal, file):
        progress_bar_with_time(0.5, prefix="seq 3", file=stream)
    assert all(part in terminal.getvalue() for part in ("\rseq 3, 0:", " left [|", "50.00%"))
    assert file.getvalue() == ""


@given(st.lists(st.lists(st.tuples(st.floats(-9, 9), st.floats(1e6, 1e6 + 1)), min_size=1), min_size=1))
def test_running_statistics_equal_those_of_all_frames(seqs):
    from returnn.util.basic import Stats

    stats = Stats()
    for seq in seqs:
        stats.collect(seq)
    frames = np.concatenate(seqs)
    figures = [stats.get_mean(), stats.get_std_dev(), stats.min, stats.max]
    np.testing.assert_allclose(figures, [frames.mean(0), frames.std(0), frames.min(0), frames.max(0)], atol=1e-6)
    assert (stats.num_seqs, stats.total_data_len) == (len(seqs), len(frames))


def test_statistics_are_written_as_vectors_that_load_again():
    from returnn.util.basic import Stats, load_txt_vector

    stats, stream = Stats(), io.StringIO()
    stats.collect([[1, 2], [3, 8]])
    stats.dump("stats", stream, "train ")
    assert (load_txt_vector("stats.mean.txt"), load_txt_vector("stats.std_dev.txt")) == ([2, 5], [1, 3])
    assert Path("stats.info.txt").read_text() == '{\n"num_seqs": 1,\n"total_data_len": 2,\n}\n'
    assert stream.getvalue().startswith("train Stats:\n  1 seqs, 2 total frames")
    Path("bad.txt").write_text("1\n\n2,5\n")
    with pytest.raises(UserError, match=r"bad\.txt, line 3"):
        load_txt_vector("bad.txt")


def test_literals_are_parsed_and_not_run():
    from returnn.util.literal_py_to_pickle import literal_eval

    assert literal_eval("{'ü': [(-1.5, 'a')],\n}\n".encode()) == {"ü": [(-1.5, "a")]}
    with pytest.raises(UserError):
        literal_eval("open('made', 'w')")
    assert not Path("made").exists()


def test_json_may_have_comments():
    from returnn.util.basic import load_json

    Path("list.json").write_text('[1, /* two */ "//3"] // end')
    assert load_json("list.json") == load_json(content='[1, "//3"]') == [1, "//3"]


def test_the_user_name_falls_back_to_the_uid(monkeypatch):
    from returnn.util.basic import get_login_username

    for variable in ("LOGNAME", "USER", "LNAME", "USERNAME"):
        monkeypatch.delenv(variable, raising=False)
    assert get_login_username() == getpass.getuser()
    monkeypatch.setattr(os, "getuid", lambda: 54321987)
    assert get_login_username() == "54321987"


def test_the_time_left_comes_from_slurm(monkeypatch):
    from returnn.util.basic import slurm_time_left_sec

    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert slurm_time_left_sec() is None
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_JOB_END_TIME", "1090")
    monkeypatch.setattr("time.time", lambda: 1000.0)
    assert slurm_time_left_sec() == 90


def test_a_script_can_watch_its_memory(root):
    script = "from returnn.util.watch_memory import watch_memory; watch_memory(); watch_memory()"
    assert job("-c", script, PYTHONPATH=str(root)).stdout.count("Resident memory") == 1


def test_the_debug_shell_sees_the_variables(monkeypatch, capsys):
    from returnn.util import better_exchook, debug

    monkeypatch.setattr(sys, "stdin", io.StringIO("print(a * b)\n"))
    better_exchook.debug_shell({"a": 6}, {"a": 0, "b": 7})
    assert "42" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        debug.debug_shell({"a": 6})


def test_edited_modules_are_reloaded_into_the_config(monkeypatch, tmp_path):
    from returnn.util.hot_reload import ConfigHotReloader

    def edit(question):
        Path("edited_model.py").write_text("def size(): return 200")
        os.utime("edited_model.py", (1, 1))

    Path("edited_model.py").write_text("def size(): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("builtins.input", edit)
    reloader = ConfigHotReloader({"model": {"parts": [importlib.import_module("edited_model").size]}, "rate": 3})
    assert (reloader.modules, reloader.any_module_changed()) == (["edited_model"], False)
    reloader.user_interaction()
    assert (reloader.config["model"]["parts"][0](), reloader.config["rate"]) == (200, 3)


def test_traces_of_a_model_and_its_port_are_compared():
    import torch
    from returnn.util.debug import PyTracer, check_py_traces_rf_to_pt_equal

    def ported(x, rows):
        y = x + 1
        y = y * 2
        return y, rows

    def original(x):
        y = (x + 1).T
        y = y * 3
        return y.T

    raw, rows, columns = torch.arange(6.0).view(2, 3), Dim(2), Dim(3)
    with PyTracer([ported], (Tensor, Dim)) as ours:
        ported(Tensor("x", [rows, columns], "float32", raw_tensor=raw), rows)
    with PyTracer([original], torch.Tensor) as theirs:
        original(raw)
    checks = [((ported, 0, "y", i), (original, 0, "y", i), (columns, "rows")) for i in (0, 1)]
    check_py_traces_rf_to_pt_equal(ours.captured_locals, theirs.captured_locals, checks[:1])
    with pytest.raises(AssertionError, match="y differs"):
        check_py_traces_rf_to_pt_equal(ours.captured_locals, theirs.captured_locals, checks)


def test_templates_are_filled_within_their_limits():
    from returnn.tensor.utils import tensor_dict_fill_random_numpy_

    def filled(**options):
        batch, time = Dim(None, kind=Dim.Types.Batch), Dim(None)
        templates = TensorDict(
            [
                Tensor("data", [batch, time, Dim(3)], "float32"),
                Tensor("labels", [batch, time + 1], "int32", sparse_dim=Dim(4)),
                Tensor("mask", [batch, time], "bool"),
            ]
        )
        limits = {name: {time: size} for name, size in options.items()}
        tensor_dict_fill_random_numpy_(templates, **limits)
        return {key: tensor.raw_tensor for key, tensor in templates.data.items()}, time.dyn_size

    arrays, sizes = filled(dyn_dim_max_sizes=30, dyn_dim_min_sizes=3)
    count = len(sizes)
    assert (sizes.min(), sizes.max(), sizes.dtype) == (3, 30, np.int32)
    assert [array.shape for array in arrays.values()] == [(count, 30, 3), (count, 31), (count, 30)]
    assert (set(arrays["labels"].flat), set(arrays["mask"].flat)) == ({0, 1, 2, 3}, {False, True})
    assert np.array_equal(filled()[0]["data"], filled()[0]["data"])
    with pytest.raises(UserError, match="Give it a maximum"):
        filled(dyn_dim_min_sizes=3)


def test_init_config_layers_defaults_files_updates_and_the_command_line():
    import returnn.__main__ as rnn
    from returnn.config import network_json_from_config

    Path("first.py").write_text("b = c = d = a + 1\nnetwork = {'output': {}}")
    Path("second.py").write_text("e = b * 10")
    rnn.init_config("first.py", ["second.py", "--task", "nop", "++d", "7"], {"a": 1, "b": 0}, {"c": 5, "d": 5})
    assert rnn.config is get_global_config()
    assert [rnn.config.typed_value(key) for key in ("a", "b", "c", "d", "e", "task")] == [1, 2, 5, 7, 20, "nop"]
    assert network_json_from_config(rnn.config) == {"output": {}}
    with pytest.raises(UserError, match="names no backend"):
        rnn.init_backend_engine()
    rnn.init_backend_engine(config_opts={"backend": "torch", "behavior_version": 20})
    assert get_global_config().int("behavior_version", 0) == 20
    with pytest.raises(ValueError, match="network"):
        network_json_from_config(Config())


def test_a_script_with_old_module_names_starts_logs_and_can_time_out(root):
    Path("config.py").write_text("log, log_verbosity = ['script.log'], 4")
    Path("script.py").write_text(f"""
import os, signal, sys, time
sys.path.append({str(root)!r})
from returnn import rnn
from returnn.Dataset import init_dataset
from returnn.Log import log
from returnn.torch.util.diagnose_gpu import timeout

rnn.init_thread_join_hack()
rnn.init("config.py", extra_greeting="Counting")
print(init_dataset({{"class": "Task12AXDataset", "num_seqs": 3}}).len_info(), file=log.v4)
os.kill(os.getpid(), signal.SIGUSR1)
rnn.finalize()
with timeout("quick", seconds=300):
    pass
with timeout("stuck", seconds=0.01):
    time.sleep(400)
""")
    errors = job("script.py", status=1).stderr
    lines = Path("script.log").read_text().splitlines()
    assert (lines[0], lines[2:4]) == (
        "Counting",
        ["Config: config.py", "Task12AXDataset, sequences: 3, frames: unknown"],
    )
    assert ("line 12" in errors, "line 17" in errors.partition("Timeout")[2]) == (True, True)
