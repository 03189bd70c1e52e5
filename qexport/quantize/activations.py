"""How the result of a stage is rounded."""

import math

from qexport.ir.arrays import Floats
from qexport.ir.graph import Op
from qexport.quantize.loops import INNER_BITS
from qexport.quantize.ranges import rounding_for
from qexport.quantize.stages import Stage
from qexport.real.functions import SIGMOID, TANH, Clip, Curve, Leaky, Round
from qexport.real.ops import RealSoftmax

CURVE_INPUT_BITS = 10
POOLED_BITS = 12
SATURATION: dict[Op, float] = {SIGMOID: math.log(2), TANH: math.log(2) / 2}
"""How far the input must go for the curve to halve its distance from its limit."""


def stage_rounding(stage: Stage, values: Floats, bits: int, in_loop: bool) -> Round:
    """`bits` is what the user asked for. Values that few or no products read get more."""
    if in_loop and not isinstance(stage.head.op, Curve):
        bits = max(bits, INNER_BITS)
    elif stage.pools_globally:
        bits = max(bits, POOLED_BITS)
    elif all(isinstance(reader.op, Curve | Leaky | RealSoftmax) for reader in stage.readers):
        bits = max(bits, CURVE_INPUT_BITS)
    return rounding_for(values, bits, stage.one_scale, _ceiling(stage, bits))


def nominal_rounding(values: Floats) -> Round:
    """What sums that stay wide are measured against: a byte's step, as a power of two for all channels."""
    return Round(2.0 ** math.ceil(math.log2(abs(values).max() or 1) - 8), 0, 0)


def _ceiling(stage: Stage, bits: int) -> float:
    """The magnitude that the result cannot pass, or beyond which its readers see no difference."""
    if isinstance(last := stage.end.op, Clip):
        return max(last.high, -last.low)
    if last in SATURATION:
        return 1.0
    return (bits + 1) * max(SATURATION.get(reader.op, math.inf) for reader in stage.readers)
