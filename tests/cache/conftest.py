import pytest

from returnn_core_cache import FileCache


@pytest.fixture(autouse=True)
def own_default_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.delenv("RETURNN_FILE_CACHE_OPTS", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def options(tmp_path):
    """Independent of how full this machine's disk is."""
    directory = str(tmp_path / "cache")
    return {"cache_directory": directory, "cleanup_disk_usage_wanted_free_ratio": 0, "retry_pause_seconds": 0.001}


@pytest.fixture
def new_cache(options):
    return lambda **more: FileCache(**{**options, **more})


@pytest.fixture
def source(tmp_path):
    """Writes a file whose bytes depend on its name."""

    def write(name="a.bin", size=1000):
        path = tmp_path / "sources" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((name.encode() * size)[:size])
        return path

    return write
