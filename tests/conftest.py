import logging
import os

import pytest
from hypothesis import HealthCheck, settings

from returnn_core.kit import global_config_ctx, log

pytest.register_assert_rewrite("support", "engine_torch.helpers")

# Tests run side by side, so each keeps to one thread. Child processes inherit this.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_process_wide_state():
    """Each test starts without a global config, and with a log that `caplog` sees."""
    log.handlers.clear()
    log.setLevel(logging.INFO)
    log.propagate = True
    with global_config_ctx(None):
        yield


@pytest.fixture(autouse=True, scope="session")
def private_temporary_folder(tmp_path_factory):
    """The default file cache lives below TMPDIR, and tests must not touch the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
        yield
