"""Overrides that nothing reads."""

import sys

import pytest
import torch

import returnn_core
from returnn_core.kit import load_config
from returnn_core_training.job.overrides import unread_overrides

KEY = "GIRTH".lower()  # In quotes, it would count as read by this file.


@pytest.mark.parametrize(
    ("text", "is_read"),
    [
        ("", False),
        ("girth = 3\nsize = 2 * girth", False),  # The override comes too late for this.
        ("girth = 3\ndef get_model(**_): return girth", True),
        ("size = config.int('girth', 3)", True),
        ("import size_reader", True),
    ],
)
def test_only_an_override_that_nothing_reads_gets_a_warning(tmp_path, monkeypatch, text, is_read):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "size_reader.py").write_text("def size(config): return config.int('girth', 3)")
    (tmp_path / "config.py").write_text(text)
    config = load_config([tmp_path / "config.py"], [("task", "nop"), (KEY, "5")])
    warnings = unread_overrides(config)
    sys.modules.pop("size_reader", None)
    assert [warning.split()[3] for warning in warnings] == ([] if is_read else [repr(KEY)])


def test_a_task_warns_of_the_keywords_of_run(tmp_path, capsys):
    config = {"backend": "torch", "task": "initialize_model", "get_model": lambda **_: torch.nn.Linear(1, 1)}
    returnn_core.run(config, model=str(tmp_path / "model"), nobody_wants=1)
    assert "warning: The override of 'nobody_wants' has no effect" in capsys.readouterr().out


def test_the_cleanup_task_warns_too(tmp_path, capsys):
    returnn_core.run({"backend": "torch", "task": "cleanup_old_models"}, model=str(tmp_path / "model"), nobody_wants=1)
    assert "warning: The override of 'nobody_wants' has no effect" in capsys.readouterr().out


def test_a_library_outside_of_the_environment_is_not_the_users_code(tmp_path, monkeypatch):
    libraries = tmp_path / ".local" / "site-packages"
    libraries.mkdir(parents=True)
    monkeypatch.syspath_prepend(libraries)
    (libraries / "tailor.py").write_text(f"DEFAULTS = {{{KEY!r}: 3}}")
    (tmp_path / "config.py").write_text("import tailor")
    warnings = unread_overrides(load_config([tmp_path / "config.py"], [(KEY, "5")]))
    del sys.modules["tailor"]
    assert len(warnings) == 1
