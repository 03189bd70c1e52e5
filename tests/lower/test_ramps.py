"""A Rescale that stands for a rounded line equals it, in exact arithmetic, on every code."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qexport.ir.arrays import magnitude
from qexport.lower.ramps import Ramp

CODES = np.arange(-300, 301)


def fractions(numerators, denominators):
    return st.builds(Fraction, st.integers(-numerators, numerators), denominators)


BINARY = st.integers(0, 10).map(lambda n: 2**n)
ODD = st.sampled_from([3, 9, 49, 255, 1021])
FLOATS = fractions(2**24, st.integers(22, 30).map(lambda n: 2**n + 1))
LIMITS = st.tuples(st.integers(-128, 0), st.integers(1, 255))


def lines(slopes, starts):
    return st.lists(st.tuples(slopes, starts), min_size=1, max_size=3)


def rescale(channels, low, high, ties_to_even, ends=(CODES[0], CODES[-1])):
    slopes, starts = np.array(channels, float).T
    return Ramp(
        slopes, starts, np.tile(np.array(ends)[:, None], len(slopes)), low, high, ties_to_even
    ).rescale()


def assert_equal_on_every_code(op, channels, low, high, ties_to_even):
    nearest = round if ties_to_even else lambda y: math.floor(y + Fraction(1, 2))
    wanted = [[min(max(nearest(x * a + b), low), high) for a, b in channels] for x in CODES.tolist()]
    assert op.evaluate(CODES[:, None]).tolist() == wanted


@settings(max_examples=300)
@given(lines(fractions(9, BINARY), fractions(2000, BINARY | ODD)), LIMITS, st.booleans())
def test_binary_slopes(channels, limits, ties_to_even):
    assert_equal_on_every_code(rescale(channels, *limits, ties_to_even), channels, *limits, ties_to_even)


@settings(max_examples=200)
@given(lines(FLOATS | fractions(300, ODD), FLOATS.map(lambda b: b * 50) | st.just(0)), LIMITS, st.booleans())
def test_other_slopes(channels, limits, ties_to_even):
    assert_equal_on_every_code(rescale(channels, *limits, ties_to_even), channels, *limits, ties_to_even)


@given(lines(fractions(9, st.sampled_from([6, 12, 36])), fractions(9, BINARY)), LIMITS)
def test_ties_that_go_up_after_a_division(channels, limits):
    assert_equal_on_every_code(rescale(channels, *limits, False), channels, *limits, False)


def test_no_floor_is_offered_for_irregular_ties():
    assert rescale([(Fraction(1, 6), 0)], -128, 127, ties_to_even=True) is None


def test_shifts_keep_a_multiplier_of_one():
    op = rescale([(1 / 8, 0.5), (1 / 32, -3)], 0, 15, ties_to_even=True)
    assert (op.multiplier.tolist(), op.shift.tolist(), op.ties_to_even) == ([1, 1], [3, 5], True)


def test_a_calibrated_ratio_is_kept_through_float64_noise():
    channels = [(m / 2**17 / 255 * 255 * 0.3 / 0.3, 7 / 2**17) for m in (181, 404, 256)]
    op = rescale(channels, 0, 255, ties_to_even=False, ends=(-(2**20), 2**20))
    assert (op.multiplier.tolist(), op.shift.tolist()) == ([181, 404, 256], [17] * 3)


@pytest.mark.parametrize(("high", "most_bits"), [(1, 1), (15, 14), (255, 22)])
def test_a_fitted_multiplier_has_few_bits(high, most_bits):
    op = rescale([(high / 3001 * math.pi, math.e)], 0, high, ties_to_even=True, ends=(-4000, 4000))
    assert magnitude(op.multiplier).bit_length() <= most_bits
