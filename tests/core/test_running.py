"""`returnn_core.run`, and what every way to start a config has in common."""

import logging
import sys

import pytest

from returnn_core import Config, UserError, get_global_config, run
from returnn_core.kit import log
from support import run_cli


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def test_a_dict_runs_and_leaves_the_process_as_it_was(tmp_path):
    seen = []

    def show():
        seen.append(get_global_config().typed_value("num_epochs"))

    for epochs in (1, 2):
        run({"task": "config:show", "show": show, "num_epochs": 9, "log": ["log.txt"]}, num_epochs=epochs)
    assert seen == [1, 2]
    assert get_global_config(raise_exception=False) is None
    assert (log.handlers, log.level, log.propagate) == ([], logging.INFO, True)


def test_a_mistake_is_raised():
    with pytest.raises(UserError, match="The config names no backend"):
        run({})
    with pytest.raises(UserError, match="Expected the name of a config file"):
        run(7)


def test_each_config_imports_the_module_beside_it(tmp_path, capsys):
    for name in ("a", "b"):
        write(tmp_path / name / "beside.py", f"NAME = {name!r}")
        run(write(tmp_path / name / "config.py", "import beside\nprint(beside.NAME)"), task="nop")
    assert capsys.readouterr().out == "a\nb\n"
    assert run_cli("run", tmp_path / "a" / "config.py", "++task", "nop").stdout == "a\n"


def test_a_file_beside_the_config_hides_no_library(tmp_path):
    write(tmp_path / "a" / "colorsys.py", "raise SystemExit(3)")
    run_cli("run", write(tmp_path / "a" / "config.py", "import colorsys\ntask = 'nop'"))


def loaded(path, text):
    config = Config()
    config.load_file(write(path, text))
    return config


def test_json_may_have_comments(tmp_path):
    config = loaded(tmp_path / "a.config", '{"a": "x//y \\" /* z */", // one\n /* two\n lines */ "b": 2}')
    assert config.typed_dict == {"a": 'x//y " /* z */', "b": 2}
    with pytest.raises(UserError, match=r"b\.config, line 3: invalid JSON"):
        loaded(tmp_path / "b.config", '{/* two\n lines */\n "a": }')


def test_numpy_scalars_need_no_import(tmp_path):
    assert loaded(tmp_path / "a.py", "rates = [np.float64(0.5), np.int64(2)]").typed_value("rates") == [0.5, 2]
