"""Softmax and sigmoid. Both rest on one integer exponential."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from qexport.ir.arrays import Array, Ints
from qexport.ir.graph import IntegerOp, Tensor

FRACTION_BITS = 30
ONE = 1 << FRACTION_BITS
DIGIT_BITS = 4


@dataclass(frozen=True, eq=False)
class Probability(IntegerOp):
    """Outputs are in steps of 2**-bits; certainty saturates one step short of 1."""

    tables: Ints
    """tables[k][d] is exp(-d * 16**k * input step), in units of 1 / ONE."""
    bits: int = 16

    @classmethod
    def for_input(cls, step: float, widest_gap: int, bits: int = 16) -> Self:
        """`widest_gap` bounds, in input codes, what the exponential is asked for."""
        vanishing_gap = math.ceil(math.log(2 * ONE) / step)
        digits = max(1, math.ceil(min(widest_gap, vanishing_gap).bit_length() / DIGIT_BITS))
        tables, lower_digits_least = [], ONE
        for digit in range(digits):
            row = [ONE]
            for value in range(1, 1 << DIGIT_BITS):
                ideal = round(ONE * math.exp(-step * (value << digit * DIGIT_BITS)))
                # Capping each entry at its predecessor's last product keeps the whole function monotone.
                row.append(min(ideal, row[-1] * lower_digits_least >> FRACTION_BITS))
            tables.append(row)
            lower_digits_least = row[-1] * lower_digits_least >> FRACTION_BITS
        return cls(np.array(tables, np.int64), bits)

    @property
    def last_gap(self) -> int:
        """Wider gaps act as this one."""
        return (1 << DIGIT_BITS * len(self.tables)) - 1

    @property
    def top(self) -> int:
        return (1 << self.bits) - 1

    def bounds(self, *inputs: Tensor) -> tuple[Array, Array]:
        return np.array([0]), np.array([self.top])

    def _decay(self, gap: Ints) -> Ints:
        gap, power = np.minimum(gap, self.last_gap), np.full_like(gap, ONE)
        for table in self.tables:
            gap, digit = np.divmod(gap, len(table))
            power = power * table[digit] // ONE
        return power

    def _share(self, part: Ints, whole: Ints) -> Ints:
        return ((part << self.bits) + whole // 2) // whole


class Softmax(Probability):
    """Over the last axis."""

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        powers = self._decay(x.max(axis=-1, keepdims=True) - x)
        return np.minimum(self._share(powers, powers.sum(axis=-1, keepdims=True)), self.top)


class Sigmoid(Probability):
    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        power = self._decay(abs(x))
        smaller = self._share(power, power + ONE)
        return np.minimum(np.where(x < 0, smaller, self.top + 1 - smaller), self.top)
