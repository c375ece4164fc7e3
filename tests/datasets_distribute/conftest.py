import pytest

from datasets_distribute.helpers import Lines, wait_until, write_files


@pytest.fixture(autouse=True)
def nothing_stays_open(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    Lines.alive.clear()
    Lines.reads.clear()
    yield
    wait_until(lambda: not Lines.alive)


@pytest.fixture
def files(tmp_path):
    """Six files of three sequences."""
    return write_files(tmp_path / "data", [3] * 6)
