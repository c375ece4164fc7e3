import pytest
import torch

from engine_torch.helpers import CPUS_CAN_SHARD, run


@pytest.fixture(autouse=True)
def own_folder(request, tmp_path, monkeypatch):
    if request.node.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if ("fsdp" in request.node.name or request.node.get_closest_marker("fsdp")) and not CPUS_CAN_SHARD:
        pytest.skip("this torch shards models only on GPUs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PT_DEVICE", raising=False)


@pytest.fixture
def error_of(capsys):
    """The message of a run that has to fail as a user's mistake does."""

    def failed(*parts, **options):
        capsys.readouterr()
        run(*parts, **options, status=1)
        return capsys.readouterr().err

    return failed
