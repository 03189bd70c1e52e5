"""The steps of an activation, from samples of it."""

import math

import numpy as np

from qexport.ir.arrays import Floats
from qexport.real.functions import Round

HEADROOM = 1.3
"""New data reaches further than the samples did."""
OWN_SHARE = 0.5
"""A channel's range is the geometric mean of its own and the tensor's: a quiet channel can still wake up."""
QUIETEST = 1 / 32
STEP_BITS = 7
"""Each step is a whole number of this many bits times one unit, so that a port can hold all channels."""


def rounding_for(values: Floats, bits: int, one_scale: bool, ceiling: float = math.inf) -> Round:
    """No value has a magnitude that matters beyond `ceiling`."""
    pixels = values.reshape(-1, values.shape[-1]).clip(-ceiling, ceiling)
    below, above = -pixels.min(axis=0, initial=0), pixels.max(axis=0, initial=0)
    low, high, zero_point = _codes(below.max(), above.max(), bits)
    own = np.maximum(below / max(zero_point - low, 1), above / max(high - zero_point, 1))
    widest = own.max() or 1.0
    share = 0 if one_scale else OWN_SHARE
    steps = _headroom(bits) * np.maximum(own, QUIETEST * widest) ** share * widest ** (1 - share)
    if steps.max() >= (largest := ceiling / max(high - zero_point, zero_point - low)):
        # The last code is then the ceiling itself, and one clip does for both.
        unit, steps = largest / 2**STEP_BITS, np.minimum(steps, largest)
    else:
        unit = 2.0 ** (math.ceil(math.log2(steps.max())) - STEP_BITS)
    return Round(np.ceil(steps / unit) * unit, low, high, zero_point, ties="up")


def _headroom(bits: int) -> float:
    return HEADROOM


def _codes(below: float, above: float, bits: int) -> tuple[int, int, int]:
    """Low, high and zero point. Kernels skip the code 0, so only a lopsided range gets a zero point."""
    if below == 0:
        return 0, 2**bits - 1, 0
    top = 2 ** (bits - 1) - 1
    if below < 2 * above < 4 * below:
        return -top, top, 0
    return 0, 2**bits - 1, math.ceil((2**bits - 1) * below / (below + above) - 0.5) or 1
