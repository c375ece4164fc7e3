import io
import pickle
import sys

import pytest

from returnn_core import Config, UserError, get_global_config
from returnn_core.kit import global_config_ctx, load_config, misspelt_keys


@pytest.fixture
def load(tmp_path):
    def load(text, name="returnn.config", **overrides):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return load_config([tmp_path / name], list(overrides.items()))

    return load


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("returnn.config", "\ufeff\r\n#!rnn.py\r\nsize = 1 + 2\r\nnames = ['a', 'b']\r\n"),
        ("config.py", "config = {'size': 3, 'names': ('a', 'b')}\nlocals().update(**config)"),
        ("returnn.config", ' {"size": 3, "names": ["a", "b"]}'),
        ("returnn.config", "# note\nsize 3  # note\n\nnames a,b\n"),
    ],
)
def test_file_types(load, name, text):
    config = load(text, name)
    assert (config.int("size", 0), config.list("names"), config.value("names", "")) == (3, ["a", "b"], "a,b")
    assert get_global_config() is config


def test_python_without_its_first_line_is_explained(load):
    with pytest.raises(UserError, match=r"line 2: .*#!rnn\.py"):
        load("\nbackend = 'torch'\n")


def test_files_share_one_namespace_in_which_classes_work(tmp_path):
    (tmp_path / "a.py").write_text(
        "from __future__ import annotations\nimport dataclasses\n"
        "@dataclasses.dataclass\nclass Size:\n    n: int\ndef size(): return Size(n)\nn = 1"
    )
    (tmp_path / "b.py").write_text("n += 1\nseen = __name__, __file__")
    config = load_config([tmp_path / "a.py", tmp_path / "b.py"])
    assert pickle.loads(pickle.dumps(config.typed_value("size")())).n == 2
    assert config.typed_value("seen") == ("__returnn_config__", str(tmp_path / "b.py"))


def test_a_config_in_a_package_can_import_its_neighbours(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (package := tmp_path / "my_experiments").mkdir()
    (package / "__init__.py").write_text("SIZE = 4")
    (package / "run.py").write_text("from . import SIZE\nsize = SIZE")
    assert load_config([package / "run.py"]).int("size", 0) == 4


@pytest.mark.parametrize(
    ("line", "text", "expected"),
    [
        ("key = 'text'", "007", "007"),
        ("key = 1", "2 * other", 10),
        ("key = True", "false", False),
        ("key = None", "{'class': 'adam'}", {"class": "adam"}),
        ("key = None", "cpu", "cpu"),
        ("key = None", "models/epoch.001.pt", "models/epoch.001.pt"),
        ("", "100", 100),
        ("", "[0.1, None]", [0.1, None]),
        ("", "other", "other"),
        ("", "None", None),
    ],
)
def test_overrides_are_read_by_what_the_key_holds(load, line, text, expected):
    assert load(f"#!rnn.py\nother = 5\n{line}", key=text).typed_value("key", "absent") == expected


def test_a_bare_word_for_a_number_is_an_error(load):
    with pytest.raises(UserError, match=r"\+\+num_epochs ten: name 'ten' is not defined"):
        load("#!rnn.py\nnum_epochs = 1", num_epochs="ten")


def test_a_file_can_read_overrides_while_it_loads(load):
    text = "#!rnn.py\nseen = config.value('id', None), config.int('id', 0), config.bool('on', 0), config.int_list('ns')"
    config = load(text, id="007", on="Yes", ns="1,2")
    assert config.typed_value("seen") == ("007", 7, True, [1, 2])
    assert pickle.loads(pickle.dumps(load("", id="1.10"))).value("id", None) == "1.10"


def test_checked_access():
    config = Config({"none": None, "n": 2, "x": 0.5, "xs": [1.5, 2.5]})
    assert (config.int("none", 1), config.value("none", "d"), config.int("absent", 1)) == (None, "d", 1)
    assert (config.float("n", 0), config.bool("n", False), config.float("xs", 0, index=1)) == (2, True, 2.5)
    assert (config.list("n"), config.list("absent"), config.typed_value("xs", index=0)) == ([2], [], 1.5)
    with pytest.raises(UserError, match=r"'x' is 0\.5\. Use a whole number"):
        config.int("x", 0)


def test_the_global_config():
    assert get_global_config(raise_exception=False) is None
    assert not get_global_config(return_empty_if_none=True).has("task")
    with pytest.raises(RuntimeError):
        get_global_config()
    with global_config_ctx(None):
        assert get_global_config(auto_create=True) is get_global_config()
    assert get_global_config(raise_exception=False) is None


def test_near_misses_are_found_and_users_keys_are_left_alone():
    typos = {"batchsize": "batch_size", "max_seq_lenght": "max_seq_length", "Chunking": "chunking"}
    own = ["BATCH_SIZE", "batch_size_factor", "_max_seqs", "num_layers", "mask", "logs", "tasks_done", "lr"]
    assert misspelt_keys(Config(dict.fromkeys([*typos, *own], 1))) == typos
    assert misspelt_keys(Config({"batch_size": 1, "batch_sizes": [1]})) == {}


def test_a_near_miss_beside_the_right_key_is_found_unless_the_config_reads_it(load):
    right = "#!rnn.py\nlearning_rate = batch_size = max_seqs = num_epochs = 1\n"
    typos = {"lerning_rate": "learning_rate", "max_seqss": "max_seqs", "batch_sizes": "batch_size"}
    assert misspelt_keys(load(right + "lerning_rate = max_seqss = batch_size2 = 1", batch_sizes="4")) == typos
    assert misspelt_keys(load(right + "num_epoch = 2\nx = num_epoch, config.int('bach_size', 0)", bach_size="4")) == {}


def test_a_file_name_that_looks_like_an_expression_replaces_none(load):
    assert load("#!rnn.py\nmodel, other = 'epoch', None", other="model.pt").typed_value("other") == "model.pt"


@pytest.mark.parametrize("text", ["#!rnn.py\nnames = 'x,y'", "\ufeffnames x,y\r\n", '{"names": "x,y"}'])
def test_a_config_loads_from_an_open_file_and_an_index_picks_from_text(text):
    config = Config()
    assert config.typed_dict == {}
    config.load_file(io.StringIO(text))
    assert (config.value("names", None), config.value("names", None, index=1)) == ("x,y", "y")
