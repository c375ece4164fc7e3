"""`random_seed` and the global generators of NumPy and Python."""

import random

import numpy as np

from engine_torch.helpers import run

DRAWING = """
import random
model, learning_rate_file, dev, num_epochs, max_seqs = None, None, None, 1, 12

def train_step(**kwargs):
    seen.extend([np.random.rand(), random.random()])
    cross_entropy(**kwargs)
"""


def test_the_seed_decides_the_draws_even_if_an_import_has_drawn():
    first = run(DRAWING)
    assert run(DRAWING) == first
    assert run(DRAWING, "np.random.rand(1000), random.random()") == first
    assert set(run(DRAWING, "random_seed = 1")).isdisjoint(first)


def test_a_generator_that_the_config_has_seeded_is_left_alone():
    ours = run(DRAWING)
    for _ in range(2):
        assert run(DRAWING, "random.seed(5)") == [ours[0], random.Random(5).random()]
    assert run(DRAWING, "np.random.seed(5)") == [np.random.RandomState(5).rand(), ours[1]]
