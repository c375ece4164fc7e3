import getpass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from returnn_core import Config, UserError
from returnn_core.kit import global_config_ctx
from returnn_core_cache import FileCache, get_instance
from returnn_core_cache.settings import parse_size

UNITS = {"": 1, "B": 1, "kB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12, "KiB": 2**10, "GiB": 2**30, "G": 2**30}


@given(st.integers(2, 10**6), st.sampled_from(["", " "]), st.sampled_from(list(UNITS)), st.booleans())
def test_sizes_are_read_exactly(halves, gap, unit, lower):
    assert parse_size(f" {halves / 2}{gap}{unit.lower() if lower else unit} ") == halves * UNITS[unit] // 2


@given(st.text("0123456789.,-eEkGiB x", max_size=8))
def test_any_text_is_a_size_or_a_clear_error(text):
    try:
        assert parse_size(text) > 0
    except UserError as error:
        assert repr(text) in str(error)


@pytest.mark.parametrize(
    "option",
    [
        *({"max_size": size} for size in ("1,5GB", 0, -1, True, "lots", float("nan"))),
        {"num_tries": 0},
        {"cleanup_disk_usage_wanted_multiplier": 0.5},
        {"cleanup_disk_usage_wanted_free_ratio": 20},
        {"cleanup_files_always_older_than_days": "31"},
        {"strict": "no"},
        {"storage_options": {"anon": True}},
        {"cache_directory": None},
        {"cache_directory": "$NOT_SET_ANYWHERE/x"},
    ],
)
def test_a_bad_value_is_refused_by_name(option):
    with pytest.raises(UserError, match=f"option '{next(iter(option))}'"):
        FileCache(**option)


def test_a_misspelt_option_gets_the_nearest_name():
    with pytest.raises(UserError, match="Did you mean 'max_size'"):
        FileCache(maxsize=1)


def test_variables_in_the_directory(monkeypatch):
    monkeypatch.setenv("JOB", "7")
    assert FileCache(cache_directory="/c/$JOB/${JOB}x/$$JOB").cache_directory == "/c/7/7x/$JOB"
    for name in ("TMPDIR", "TEMP", "TMP", "USER"):
        monkeypatch.delenv(name, raising=False)
    assert FileCache().cache_directory == f"/var/tmp/{getpass.getuser()}/returnn/file_cache"
    for name in ("TMP", "TEMP", "TMPDIR"):
        monkeypatch.setenv(name, f"/{name}")
        assert FileCache(cache_directory="$TMPDIR").cache_directory == f"/{name}"


def test_the_environment_overrides_the_config_option_by_option(monkeypatch, source, tmp_path):
    with global_config_ctx(Config({"file_cache_opts": {"cache_directory": "/from/config", "max_size": 10}})):
        assert get_instance() is get_instance() and get_instance().cache_directory == "/from/config"
        monkeypatch.setenv("RETURNN_FILE_CACHE_OPTS", f'{{"cache_directory": "{tmp_path}"}}')
        assert get_instance().cache_directory == str(tmp_path)
        assert get_instance().get_file(file := source()) == str(file)
        monkeypatch.setenv("RETURNN_FILE_CACHE_OPTS", "max_size=3")
        with pytest.raises(UserError, match="RETURNN_FILE_CACHE_OPTS is not a JSON object"):
            get_instance()
    with pytest.raises(UserError, match="'file_cache_opts' is '/tmp'"):
        get_instance(Config({"file_cache_opts": "/tmp"}))
