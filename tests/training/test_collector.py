"""The cycle collector during a task."""

import gc
import weakref

from returnn_core import Config
from returnn_core_training.process import freezing_imports


class Cycle:
    def __init__(self):
        self.me = self


def test_only_what_exists_already_is_spared_and_only_within_the_block():
    old = Cycle()
    old_reference = weakref.ref(old)
    with freezing_imports(Config()):
        new_reference = weakref.ref(Cycle())
        del old
        gc.collect()
        assert (old_reference() is None, new_reference() is None) == (False, True)
    gc.collect()
    assert old_reference() is None


def test_what_an_earlier_run_has_left_is_freed_first():
    config = Config()
    config.is_run_from_python = True
    left = weakref.ref(Cycle())
    with freezing_imports(config):
        assert left() is None
