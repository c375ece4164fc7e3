"""Seeding the global generators of NumPy and Python, unless the config has done so itself."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_MOST_DRAWS = 1 << 20  # A config that draws more while it loads is taken to have seeded.

_before_config: dict[str, list[int]] = {}


def note_generators() -> None:
    """Call it before a config is loaded."""
    _before_config.update(_states())


def seed_generators(random_seed: int, rank: int = 0) -> None:
    """Seeds each of the two generators that has not been seeded since the config began to load."""
    seed = int(np.random.SeedSequence([random_seed, rank]).generate_state(1)[0])
    seeders: dict[str, Callable[[int], None]] = {"python": random.seed, "numpy": np.random.seed}
    for name, state in _states().items():
        if _follows_by_drawing(_before_config.get(name, state), state):
            seeders[name](seed)


def _states() -> dict[str, list[int]]:
    """Both are Mersenne Twisters: 624 words, and a position in them."""
    states = {"python": list(random.getstate()[1])}
    numpy_state: Any = np.random.get_state(legacy=False)
    if numpy_state["bit_generator"] == "MT19937":  # Another is the config's own choice.
        states["numpy"] = [*numpy_state["state"]["key"].tolist(), numpy_state["state"]["pos"]]
    return states


def _follows_by_drawing(before: Sequence[int], after: Sequence[int]) -> bool:
    """An import may draw a number, which changes the state as a seed does."""
    return before == after or _draws(after, 4) in _draws(before, _MOST_DRAWS)


def _draws(state: Sequence[int], count: int) -> bytes:
    generator = np.random.MT19937()
    generator.state = {"bit_generator": "MT19937", "state": {"key": np.array(state[:-1], np.uint32), "pos": state[-1]}}
    return generator.random_raw(count).tobytes()
