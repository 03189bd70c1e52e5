"""Keras, the reference, C and HLS agree on random models.

QEXPORT_SEEDS=0:2000 runs that range of seeds instead of the usual few dozen.
"""

import os

import pytest

from tests.support.compare import compare  # isort: skip (it skips this file if QKeras is missing)
from tests.keras.random_models import random_model

ONCE_FAILED = [270, 1397, 1476]


def seeds():
    if chosen := os.environ.get("QEXPORT_SEEDS"):
        return range(*map(int, chosen.split(":")))
    return sorted({*range(30), *ONCE_FAILED})


@pytest.mark.parametrize("seed", seeds())
def test_random_model(seed):
    model, settings = random_model(seed)
    program = compare(model, guarantee=None, **settings)
    assert program.guarantee.label != "approximate"
