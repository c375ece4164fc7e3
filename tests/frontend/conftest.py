import importlib

import pytest

import returnn_core_compat
from returnn_core import Config
from returnn_core.kit import run_context_ctx, set_global_config


@pytest.fixture(autouse=True)
def recent_version_outside_of_a_step(no_process_wide_state):
    set_global_config(Config({"behavior_version": 34}))
    with run_context_ctx(None):
        yield


@pytest.fixture(scope="session")
def members_of_the_alias():
    """A few reference cases use members that Tensor has only for code that imports it from `returnn`."""
    returnn_core_compat.install()
    importlib.import_module("returnn.tensor")
