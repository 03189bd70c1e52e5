"""Softmax and sigmoid, step for step as the reference computes them.

Long multiplication and division make them large: thousands of LUTs for each class.
"""

from collections.abc import Sequence

import numpy as np

from qexport.ir.ops import Probability, Sigmoid, Softmax
from qexport.ir.ops.probability import DIGIT_BITS, FRACTION_BITS, ONE
from qexport.unroll.arithmetic import Arithmetic
from qexport.unroll.form import Form

TABLED_DIGITS = 2
TABLED_SIGMOID = 2048
"""With no more input codes than this, one table is the smaller sigmoid."""


def softmax(arithmetic: Arithmetic, op: Softmax, logits: Sequence[Form]) -> list[Form]:
    peak = arithmetic.largest(*logits)
    powers = [_decay(arithmetic, op, peak - logit) for logit in logits]
    (whole,) = arithmetic.settled([sum(powers, Form({}))])
    return [arithmetic.clipped(_share(arithmetic, op, power, whole), 0, op.top) for power in powers]


def sigmoid(arithmetic: Arithmetic, op: Sigmoid, logit: Form) -> Form:
    if logit.high - logit.low < TABLED_SIGMOID:
        values = op.evaluate(np.arange(logit.low, logit.high + 1)).tolist()
        return arithmetic.mapped(logit, lambda x: values[x - logit.low])
    (rising,) = arithmetic.signs([logit])
    size = arithmetic.choice(rising, logit, logit * -1, 0, max(logit.high, -logit.low))
    power = _decay(arithmetic, op, size)
    smaller = _share(arithmetic, op, power, power + ONE)
    share = arithmetic.choice(rising, smaller * -1 + op.top + 1, smaller, 0, op.top + 1)
    return arithmetic.clipped(share, 0, op.top)


def _decay(arithmetic: Arithmetic, op: Probability, gap: Form) -> Form:
    gap = arithmetic.clipped(gap, 0, op.last_gap)
    first, *others = op.tables.tolist()
    if others:
        first = [low * high >> FRACTION_BITS for high in others.pop(0) for low in first]
    power = arithmetic.mapped(arithmetic.field(gap, 0, len(first).bit_length() - 1), first.__getitem__)
    for place, table in enumerate(others, TABLED_DIGITS):
        factor = arithmetic.mapped(arithmetic.field(gap, place * DIGIT_BITS, DIGIT_BITS), table.__getitem__)
        (power,) = arithmetic.quotients([arithmetic.product(factor, power)], [FRACTION_BITS], 0, ONE)
    return power


def _share(arithmetic: Arithmetic, op: Probability, part: Form, whole: Form) -> Form:
    """Restoring division, a bit at a time. The part never exceeds the whole."""
    (half,) = arithmetic.quotients([whole], [1], 0, whole.high)
    rest, share = Form.of(arithmetic.word(part * (1 << op.bits) + half)), Form({})
    for place in reversed(range(op.bits + 1)):
        reduced = Form.of(arithmetic.word(rest - whole * (1 << place)))
        (fits,) = arithmetic.signs([reduced])
        rest = arithmetic.choice(fits, reduced, rest, 0, (whole.high << place) - 1)
        share = share * 2 + fits
    return share
