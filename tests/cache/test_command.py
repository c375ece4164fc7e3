import json
import os

from cache.helpers import age, copies, info_file, use
from support import cli_error, run_cli


def test_status_and_clean(new_cache, options, source, tmp_path):
    cache, config = new_cache(), tmp_path / "config.py"
    config.write_text(f"print('chatter')\nfile_cache_opts = {options | {'max_size': '1MB'}!r}\n")
    old, broken, _ = (use(cache, source(name)) for name in ("old", "broken", "fresh"))
    held = cache.get_file(source("held"))
    age(info_file(old), 40)
    broken.unlink()

    status = json.loads(run_cli("cache", "status", config, "--json").stdout)
    assert (status["size"], status["max_size"]) == (4000, 10**6)
    assert [file["state"] for file in status["files"]] == ["unused", "invalid", "unused", "in use"]
    assert (status["files"][3]["path"], status["files"][3]["source"]) == (held, str(tmp_path / "sources/held"))
    assert "4 files, 4.0 kB of at most 1.0 MB" in run_cli("cache", "status", config).stdout

    cleaned = json.loads(run_cli("cache", "clean", "--json", config).stdout)
    assert (cleaned["removed"], cleaned["freed"], copies(cache)) == (2, 2000, ["fresh", "held"])
    assert "Removed 1 files" in run_cli("cache", "clean", "--all", "--directory", cache.cache_directory).stdout
    assert copies(cache) == ["held"]


def test_an_absent_cache_is_empty_and_stays_absent(tmp_path):
    assert json.loads(run_cli("cache", "clean", "--json").stdout)["files"] == []
    assert os.listdir(tmp_path) == []


def test_an_unusable_directory_is_named(source):
    assert "a.bin" in cli_error("cache", "status", "--directory", source())
