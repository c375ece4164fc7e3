import pytest

from returnn_core import Config
from returnn_core.kit import run_context_ctx, set_global_config


@pytest.fixture(autouse=True)
def recent_version_outside_of_a_step(no_process_wide_state):
    set_global_config(Config({"behavior_version": 34}))
    with run_context_ctx(None):
        yield
