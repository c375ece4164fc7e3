"""Spawned processes inherit `sys.path` but no import hook. `install` puts this folder on the path for them."""

from returnn_core_compat import install

__returnn_core_root__ = 1

install()
