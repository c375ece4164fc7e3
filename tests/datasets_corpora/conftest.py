import shutil

import pytest

from datasets_corpora.helpers import SAMPLES


@pytest.fixture
def corpora(tmp_path, monkeypatch):
    """A copy of the recorded corpora, as the working directory."""
    folder = shutil.copytree(SAMPLES, tmp_path / "corpora")
    monkeypatch.chdir(folder)
    return folder
