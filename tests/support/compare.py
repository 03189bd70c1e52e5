"""Declare one small Keras model and get every comparison: Keras, the reference, C and HLS."""

import tempfile
from pathlib import Path

import numpy as np

import qexport
from qexport.ir.ops import Probability, Reshape, View
from qexport.pipeline import import_model
from qexport.real.functions import Quantizer
from tests.support.tools import need_module, need_program

need_module("qkeras")
need_program("g++", "g++")

import keras  # noqa: E402

SAMPLES = 32


def chain(shape, *layers, batch_size=None, seed=0):
    """A model of layers in a row, with random weights."""
    x = y = keras.Input(shape, batch_size=batch_size)
    for layer in layers:
        y = layer(y)
    return randomized(keras.Model(x, y), seed)


def randomized(model, seed=0):
    """Fresh layers have zero biases and a BatchNorm that does nothing, which would hide mistakes."""
    random = np.random.default_rng(seed)
    for weight in model.weights:
        if "variance" in weight.name:
            weight.assign(random.uniform(0.1, 1, weight.shape))
        elif weight.name == "gamma":
            weight.assign(random.uniform(0.5, 1.5, weight.shape) * random.choice([-1, 1, 1], weight.shape))
        elif "float" in weight.dtype:
            fan_in = np.prod(weight.shape[:-1]) if len(weight.shape) > 1 else 32
            weight.assign(random.normal(0, max(1.5 / np.sqrt(fan_in), 0.2), weight.shape))
    return model


def compare(model, guarantee="exact", x=None, suffix=".keras", **settings):
    """Builds the model from a saved file, holds it to its guarantee, and returns the reference program.

    `guarantee` is the level that it must claim, or None for any. Without `x`, the inputs are random
    codes and the extremes. Without a suffix, the live model is built.
    """
    with tempfile.TemporaryDirectory() as folder:
        source, out = Path(folder, f"model{suffix}") if suffix else model, Path(folder, "out")
        if suffix:
            model.save(source)
        program = qexport.build(source, out, **settings).reference
        assert guarantee in (None, program.guarantee.label), [(la.name, la.reason) for la in program.layers]
        inputs = _random_inputs(program) if x is None else _on_grid(program, _as_list(x))
        data = {f"x{index}": values for index, values in enumerate(inputs)}
        np.savez(samples := Path(folder, "x.npz"), **data)
        reference = _as_list(qexport.run(out, samples))
        for engine in ("c", "hls"):
            for got, wanted in zip(
                _as_list(qexport.run(out, samples, engine=engine)), reference, strict=True
            ):
                np.testing.assert_array_equal(
                    got, wanted, f"{engine} differs from the reference", strict=True
                )
        graph = import_model(source, None).graph
    trace = graph.trace(inputs)
    real, tied = [trace[node] for node in graph.outputs], _ties_that_keras_blurs(program, trace)
    results = zip(reference, _predict(model, inputs, program.stateful), real, strict=True)
    for index, (got, library, true) in enumerate(results):
        _judge(program, index, got, library, true, tied)
    return program


def decibels(got, wanted):
    return 10 * np.log10(max((wanted**2).sum(), 1e-30) / max(((got - wanted) ** 2).sum(), 1e-60))


def _judge(program, index, got, library, true, tied):
    level, step = program.guarantee.label, program.outputs[index].scale
    is_probability = _is_probability(program.graph.outputs[index])
    assert got.shape == library.shape
    if level == "approximate":
        near = _are_near(got, library)
        assert near.mean() >= 0.9
        assert decibels(got[near], library[near]) >= 60
    elif level == "exact" and not is_probability:
        np.testing.assert_array_equal(got, library, "the reference differs from Keras")
    else:
        # Probabilities, and outputs that share no grid, are within a step. Any other has no error at all.
        on_grid = not is_probability and not _has_rounded_port(true, step)
        np.testing.assert_allclose(got, true, rtol=1e-12, atol=step * (1e-6 if on_grid else 1))
        explained = _are_near(got, library) | tied
        assert explained.mean() >= 0.9, "Keras's float32 cannot explain so many differences"


def _ties_that_keras_blurs(program, trace):
    """Samples in which a sum under alpha="auto" is exactly on an edge. Keras lands to one side."""
    layers = {layer.name for layer in program.layers if layer.reason == "alpha='auto'"}
    tied = False
    for node in trace:
        if isinstance(node.op, Quantizer) and node.layer in layers:
            x = trace[node.inputs[0]]
            tied |= (
                (node.op.evaluate(x - 1e-12) != node.op.evaluate(x + 1e-12)).reshape(len(x), -1).any(axis=1)
            )
    return tied


def _is_probability(tensor):
    while isinstance(tensor.op, Reshape | View):
        (tensor,) = tensor.inputs
    return isinstance(tensor.op, Probability)


def _has_rounded_port(true, step):
    return abs(true / step - np.rint(true / step)).max() > 1e-3


def _are_near(got, wanted):
    """The samples in which no quantizer has landed on the other side of a boundary."""
    errors = abs(got - wanted).reshape(len(got), -1).max(axis=1)
    return errors <= max(1e-3 * abs(wanted).max(), 2.0**-16)


def _random_inputs(program):
    random, inputs = np.random.default_rng(0), []
    for tensor, port in zip(program.graph.inputs, program.inputs, strict=True):
        codes = random.integers(tensor.min, tensor.max, (SAMPLES, *tensor.shape), endpoint=True)
        codes[0], codes[1] = tensor.min, tensor.max
        codes[2:6] = random.choice([tensor.min, tensor.max], codes[2:6].shape)
        inputs.append(port.real(codes))
    return inputs


def _on_grid(program, inputs):
    return [np.rint(x / port.scale) * port.scale for x, port in zip(inputs, program.inputs, strict=True)]


def _predict(model, inputs, stateful):
    """A stateful model takes the samples as consecutive calls."""
    size = 1 if stateful else len(inputs[0])
    calls = []
    for start in range(0, len(inputs[0]), size):
        batch = [keras.ops.convert_to_tensor(x[start : start + size], "float32") for x in inputs]
        calls.append(_as_list(model(batch if len(batch) > 1 else batch[0], training=False)))
    return [np.concatenate(parts).astype(np.float64) for parts in zip(*calls, strict=True)]


def _as_list(arrays):
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]
