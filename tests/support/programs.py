"""Integer programs written by hand, for tests of everything after lowering."""

import numpy as np

from qexport.ir.arrays import smallest_dtype
from qexport.ir.graph import Graph, Tensor
from qexport.ir.ops import Conv, Input, Rescale
from qexport.ir.program import Port, Program
from qexport.ir.window import Window


def source(shape, low, high, name="input"):
    return Tensor(Input(shape, low, high), (), name)


def apply(op, *inputs, layer=None):
    return Tensor(op, inputs, layer or type(op).__name__.lower())


def conv(x, filters, weights=(-7, 7), groups=1, pad_value=0, seed=0, **window):
    """A Conv with random weights: within a (low, high) tuple, or drawn from a list."""
    window = Window(**window)
    choices = np.arange(weights[0], weights[1] + 1) if isinstance(weights, tuple) else weights
    values = np.random.default_rng(seed).choice(choices, (*window.size, x.channels // groups, filters))
    return apply(Conv(values.astype(np.int64), window, groups, pad_value), x)


def requantized(x, low, high, ties_to_even=True, seed=0):
    """A Rescale that spreads typical sums over low..high, so that errors in them stay visible."""
    random = np.random.default_rng(seed)
    multiplier = 1 if ties_to_even else random.integers(40, 80, x.channels)
    spread = (x.high - x.low) * multiplier
    shift = max(int(spread.max()).bit_length() - (high - low).bit_length() - 2, 0)
    offset = ((low + high) << shift) // 2 - (x.low + x.high) * multiplier // 2
    offset = offset + random.integers(0, 1 << shift, x.channels)
    return apply(Rescale.of(x.channels, multiplier, offset, shift, low, high, ties_to_even), x, layer=x.layer)


def program(inputs, outputs):
    def ports(tensors, stem):
        return tuple(
            Port(f"{stem}{i}", smallest_dtype(t.min, t.max).name, 1.0) for i, t in enumerate(tensors)
        )

    return Program(Graph(tuple(inputs), tuple(outputs)), ports(inputs, "x"), ports(outputs, "y"))
