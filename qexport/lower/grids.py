"""Finding the step that a set of real numbers are all multiples of."""

import numpy as np
from numpy.typing import ArrayLike

from qexport.ir.arrays import Floats

FLOAT64_NOISE = 2.0**-44
"""The relative error that a few float64 operations can leave."""


def grain(values: ArrayLike) -> Floats:
    """The largest power of two that divides each value. For zero it is infinite."""
    fraction, exponent = np.frexp(np.asarray(values, np.float64))
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return np.where(digits == 0, np.inf, np.ldexp((digits & -digits).astype(np.float64), exponent - 53))


def power_of_two_below(values: ArrayLike) -> Floats:
    """The largest power of two that is not above each positive value."""
    return np.ldexp(0.5, np.frexp(values)[1])


def is_whole(values: Floats) -> bool:
    return bool(np.all(abs(values - np.rint(values)) <= 4 * FLOAT64_NOISE * abs(values)))


def common_step(numbers: Floats) -> Floats:
    """The largest step for each column. Unrelated numbers get a uselessly fine one, and zeros get 1."""
    step = rational_step(numbers, FLOAT64_NOISE, most_steps=2**20)
    doubtful = (np.rint(numbers / step) * step != numbers).any(axis=0)
    rest = numbers[:, doubtful]
    binary = grain(rest).min(axis=0)
    # Numbers that float64 had to round, such as k/255, get the benefit of the doubt.
    were_rounded = binary < abs(rest).max(axis=0) * FLOAT64_NOISE
    step[doubtful] = np.where(were_rounded & ~np.isnan(step[doubtful]), step[doubtful], binary)
    return step


def rational_step(numbers: Floats, tolerance: float, most_steps: int) -> Floats:
    """The largest step for each column that fits to within `tolerance` of its peak, or else NaN."""
    peak = abs(numbers).max(axis=0)
    peak[peak == 0] = 1
    steps = np.ones_like(peak)
    columns = np.arange(len(peak))
    while len(columns):
        scaled = numbers[:, columns] * (steps / peak)[columns]
        misses = abs(scaled - np.rint(scaled))
        slack = tolerance * steps[columns]
        closest = misses.min(axis=0, where=misses > slack, initial=1)
        steps[columns] *= _denominators(closest, slack, most_steps)
        columns = columns[(closest < 1) & (steps[columns] <= most_steps)]
    return np.where(steps <= most_steps, peak / steps, np.nan)


def _denominators(fractions: Floats, tolerance: Floats, limit: int) -> Floats:
    """Of the first convergent of each continued fraction that is close enough, or passes the limit."""
    previous, current, rest = np.zeros_like(fractions), np.ones_like(fractions), fractions
    while True:
        product = fractions * current
        going = (abs(product - np.rint(product)) > tolerance * current) & (current <= limit)
        if not going.any():
            return current
        rest, term = np.modf(1 / np.maximum(rest, 0.5 / limit))
        previous, current = current, np.where(going, term * current + previous, current)
