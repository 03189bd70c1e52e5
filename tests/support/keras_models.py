"""Small Keras models, and their comparison with the real graph."""

import numpy as np

from tests.support.real_graphs import assert_same, real_outputs
from tests.support.tools import need_module

need_module("qkeras")

import keras  # noqa: E402


def model_of(function, *shapes, **input_options):
    """Weights are multiples of 1/16, so that even float layers compute exactly."""
    inputs = [keras.Input(shape, **input_options) for shape in shapes]
    model = keras.Model(inputs if len(inputs) > 1 else inputs[0], function(*inputs))
    rng = np.random.default_rng(0)
    for weight in model.weights:
        values = rng.integers(-16, 17, weight.shape) / 16
        if weight.name.endswith("mask"):
            weight.assign(values > -0.5)
        elif weight.dtype == "float32":
            weight.assign(abs(values) + 0.25 if "variance" in weight.name else values)
    return model


def samples(model, count=8):
    rng = np.random.default_rng(1)
    return [(rng.integers(-48, 49, (count, *x.shape[1:])) / 16).astype(np.float32) for x in model.inputs]


def keras_outputs(model, xs):
    return [np.asarray(y) for y in keras.tree.flatten(model(xs if len(xs) > 1 else xs[0]))]


def assert_like_keras(model, exact=True, folder=None, suffixes=(".keras", ".h5")):
    """The live model, and with a `folder` its files too."""
    xs = samples(model)
    expected = keras_outputs(model, xs)
    assert_same(real_outputs(model, xs), expected, exact)
    for path in [folder / f"model{suffix}" for suffix in suffixes] if folder else []:
        model.save(path)
        assert_same(real_outputs(path, xs), expected, exact)
