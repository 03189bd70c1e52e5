"""QKeras's power-of-two quantizers, as staircases."""

import math

import numpy as np

from qexport.importer.options import Options
from qexport.ir.arrays import Array, Floats
from qexport.real.functions import Staircase

EPSILON = np.float32(1e-7)
"""Keras's default. It is a global that no file records."""

_MOST_BITS = 16
_INEXACT = "a float32 logarithm"


def log2(x: Array) -> Array:
    """As QKeras takes it, in float32: some exact powers of two come out just off a whole number."""
    return np.log(x, dtype=np.float64).astype(np.float32) / np.float32(math.log(2))


def quantized_po2(options: Options) -> Staircase:
    edges, levels = _magnitudes(options, sign_bits=1)
    return _mirrored(edges, levels, slope=1.0)


def quantized_relu_po2(options: Options) -> Staircase:
    edges, levels = _magnitudes(options, sign_bits=0)
    slope = options.number("negative_slope", 0.0)
    if slope < 0:
        raise options.refusal("negative_slope", "Use a power of two.")
    return _mirrored(edges, levels, slope) if slope else Staircase(edges, levels, _INEXACT)


def _mirrored(edges: Floats, levels: Floats, slope: float) -> Staircase:
    negative = np.nextafter(-edges[::-1] / slope, np.inf)
    return Staircase(
        np.concatenate([negative, [0], edges]), np.concatenate([-levels[::-1], levels]), _INEXACT
    )


def _magnitudes(options: Options, sign_bits: int) -> tuple[Floats, Floats]:
    """The edges and levels for x >= 0."""
    largest = np.float32(options.number("max_value", float(np.finfo(np.float32).max)))
    if largest <= 0:
        raise options.refusal("max_value", "Use a positive number.")
    exponent_bits = options.integer("bits", 8, high=_MOST_BITS) - sign_bits - int(largest > 1)
    if exponent_bits < 0:
        raise options.refusal("bits", "Use 2 or more.")
    power = 2 if options.flag("quadratic_approximation") else 1
    low, high = -(2**exponent_bits), (2**exponent_bits - 1) // power * power
    rounding = np.floor if options.choice("log2_rounding", "rnd", "floor") == "floor" else np.rint

    def exponent(x: Array) -> Array:
        x = np.minimum(x, largest)
        return power * rounding(log2(np.sqrt(x) if power == 2 else x)).clip(low, high)

    first, last = exponent(np.array([EPSILON, largest])).astype(int)
    exponents = np.arange(first, last + 1, power)
    # Bisect for the first float32 of each exponent. Positive floats sort like their bit patterns.
    short = np.full(len(exponents), EPSILON.view(np.int32) - 1, np.int32)
    enough = np.full(len(exponents), max(largest, EPSILON).view(np.int32), np.int32)
    while (enough - short > 1).any():
        middle = enough - (enough - short) // 2
        reached = exponent(middle.view(np.float32)) >= exponents
        short, enough = np.where(reached, short, middle), np.where(reached, middle, enough)
    edges = enough.view(np.float32).astype(np.float64)
    # Below epsilon QKeras gives the lowest exponent, and forgets to double it for the quadratic form.
    levels = np.ldexp(1.0, np.concatenate([[low], exponents])) * np.append(low >= -126, np.ones(len(edges)))
    return (edges[1:], levels[1:]) if first == low else (edges, levels)
