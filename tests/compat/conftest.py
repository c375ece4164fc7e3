import pytest

import returnn_core_compat
from returnn_core._cli.main import main


@pytest.fixture(autouse=True)
def own_folder_and_alias(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PT_DEVICE", raising=False)
    returnn_core_compat.install()


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("returnn root")
    assert main(["make-root", str(folder)]) == 0
    return folder
