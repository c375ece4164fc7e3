"""What this distribution offers."""

from returnn_core import hookimpl
from returnn_core_compat.alias import install


@hookimpl
def set_up_process() -> None:
    install()
