import gc
import weakref

import pytest

from returnn_core.kit import importing_much


class Cycle:
    def __init__(self):
        self.itself = self


def test_the_collector_pauses_and_then_finds_what_it_missed():
    before = gc.get_threshold()
    with pytest.raises(ImportError), importing_much():
        garbage = weakref.ref(Cycle())
        [[] for _ in range(50_000)]
        assert garbage() is not None
        raise ImportError
    assert gc.get_threshold() == before
    gc.collect()
    assert garbage() is None


def test_the_users_own_settings_stay():
    before = gc.get_threshold()
    try:
        with importing_much():
            gc.set_threshold(1234)
            gc.freeze()
        assert gc.get_threshold()[0] == 1234
        assert gc.get_freeze_count()
    finally:
        gc.unfreeze()
        gc.set_threshold(*before)
