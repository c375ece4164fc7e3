import json
import os
import subprocess
import sys

import pytest

from support import CLI, cli_error, run_cli


@pytest.fixture
def site(tmp_path):
    """Installs a plugin, as a module with its metadata, for the processes that get the returned environment."""

    def install(name, source):
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[returnn_core]\nplugin = {name}\n")
        (tmp_path / f"{name}.py").write_text(f"from returnn_core.hookspecs import *\n{source}")
        return {"PYTHONPATH": str(tmp_path)}

    return install


@pytest.fixture
def config(tmp_path):
    def write(text):
        (tmp_path / "returnn.config").write_text(f"#!rnn.py\n{text}")
        return tmp_path / "returnn.config"

    return write


ENGINE = """
@hookimpl
def offer_engines(): return {"echo": {"train": f"{__name__}:train"}}
@hookimpl
def offer_config_rewriters(): return {"a": Rewriter(f"{__name__}:add", 2), "b": Rewriter(f"{__name__}:double", 1)}
def add(config): config.set("n", config.int("n", 0) + 1); return config
def double(config): config.set("n", config.int("n", 0) * 2); return config
def train(config): print("n is", config.int("n", 0))
"""


@pytest.mark.parametrize("argument", ["--help", "plugins"])
def test_help_and_plugins_import_nothing_heavy(argument):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "returnn_core", argument], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "returnn_core_engine_torch" in result.stdout.replace("-", "_") or "commands:" in result.stdout
    assert "pluggy" in imported and not imported & {"torch", "h5py", "soundfile", "scipy", "sentencepiece"}


def test_an_outside_engine_runs_after_the_rewriters_in_their_order(site, config):
    path = config("backend = 'echo'\nn = 1")
    env = site("outside", ENGINE)
    assert "n is -9" in run_cli("run", path, "++n", "+-5", env=env).stdout
    assert "Did you mean 'train'" in cli_error("run", path, "--task", "trian", env=env)


def test_a_name_offered_twice_names_both_distributions(site):
    site("first", ENGINE)
    assert "'echo' is offered by first and second" in cli_error("plugins", env=site("second", ENGINE))


@pytest.mark.parametrize("source", ["import not_installed", "@hookimpl\ndef offer_dataset(): pass"])
def test_a_broken_plugin_is_named_and_does_not_stop_the_others(site, source):
    result = run_cli("plugins", "--json", env=site("broken", source))
    plugins = {plugin["distribution"]: plugin for plugin in json.loads(result.stdout)}
    assert plugins["broken"]["failure"] and "The plugin broken is broken" in result.stderr
    assert "run" in plugins["returnn-core"]["offers"]["commands"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", 'backend = "torch"'),
        ("backend = 'troch'", "Did you mean 'torch'"),
        ("network = {}", "is a TensorFlow config"),
        ("task = 'config:mian'\ndef main(): pass", "Did you mean 'main'"),
        ("log_verbosity = 9", "0 to 5"),
        ("from math import log", "'log' is <built-in function log>"),
        ("startup_callback = lambda: None", "with the keyword config"),
    ],
)
def test_config_mistakes_get_one_line(config, text, message):
    error = cli_error("run", config(text))
    assert message in error and error.count("\n") == 1


def test_a_missing_config_names_the_nearest_file(config, tmp_path):
    config("")
    assert "Did you mean returnn.config" in cli_error("run", "return.config", cwd=tmp_path)


def test_a_fault_in_users_code_keeps_its_traceback_also_in_the_log(config, tmp_path):
    path = config("log = ['logs/run.log']\nmax_seq = 1\ntask = 'config:main'\ndef main():\n    1 / 0")
    assert "1 / 0" in run_cli("run", path, cwd=tmp_path, status=1).stderr
    log = (tmp_path / "logs" / "run.log").read_text()
    assert "ZeroDivisionError" in log and "Did you mean 'max_seqs'" in log


@pytest.mark.parametrize(
    "arguments", [[], ["rnu"], ["run"], ["run", "config.py", "++key"], ["run", "config.py", "--nope"]]
)
def test_a_wrong_command_line_gives_status_2(arguments):
    assert "usage:" in run_cli(*arguments, status=2).stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_gets_one_line(config):
    with open("/dev/full", "w") as full:
        result = subprocess.run([*CLI, "plugins"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "Cannot write standard output: No space left" in result.stderr
    writing = "task = 'config:main'\ndef main(): open('/dev/full', 'wb', 0).write(b'x')"
    assert "returnn.config, line 3): No space left" in cli_error("run", config(writing))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_the_log_gets_one_warning_and_ends_no_run(tmp_path):
    (tmp_path / "config.py").write_text(
        "from returnn_core.kit import log as out\n"
        "log, task = ['/dev/full'], 'config:talk'\n"
        "def talk(): out.info('first'); out.info('second')"
    )
    result = run_cli("run", "config.py", cwd=tmp_path)
    assert "second" in result.stdout
    assert result.stderr == "warning: Cannot write the log to /dev/full: No space left on device. Lines are lost.\n"
