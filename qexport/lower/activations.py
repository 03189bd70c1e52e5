"""Carrying out pending functions that no quantizer follows."""

import math
from dataclasses import replace

import numpy as np

from qexport.ir.arrays import LIMIT, Floats, Ints
from qexport.ir.ops import Add, Multiply, Rescale, Sigmoid, Softmax, Steps
from qexport.ir.program import Guarantee
from qexport.lower.grids import is_whole, power_of_two_below
from qexport.lower.regrid import NO_GRID, coarsened, regridded, shared_step
from qexport.lower.site import LEAST_PRECISION
from qexport.lower.sums import added
from qexport.lower.thresholds import staircase
from qexport.lower.value import Value, weakest
from qexport.real.functions import Affine, Clip, Curve, Function, Leaky

OUTPUT_BITS = 16
INNER_BITS = 24
"""Of a probability that other layers read."""
_LOGIT_STEP = 2.0**-19
"""Moves a probability by at most an eighth of an output step."""
_ROUNDED_LOGITS = Guarantee.ROUNDED, "its logits share no grid and are rounded to a fine one"
_MOST_KNOTS = 512


def settled(value: Value) -> Value:
    """With no function pending."""
    result = replace(value, pending=())
    for function in value.pending:
        result = _applied(result, function)
    return result


def uniform(value: Value, loss: tuple[Guarantee, str] = NO_GRID) -> Value:
    """Settled, with one scale for all channels and no offset."""
    value = settled(value)
    return regridded(value, shared_step([value], per_channel=False), loss=loss)


def logits(value: Value) -> Value:
    """Uniform, on a grid that is fine enough for probabilities."""
    value = settled(value)
    step = shared_step([value], per_channel=False)
    if not (is_whole(value.scale / step) and is_whole(value.offset / step)):
        step = np.minimum(step, _LOGIT_STEP)
    return regridded(value, step, loss=_ROUNDED_LOGITS)


def probabilities(value: Value, kind: type[Sigmoid | Softmax], bits: int) -> Value:
    """Of `logits`."""
    x, step = value.tensor, float(value.scale[0])
    widest_gap = x.max - x.min if kind is Softmax else max(x.max, -x.min)
    tensor = value.site.emit(kind.for_input(step, widest_gap, bits), x)
    signal = min(value.signal * step, 1 / 8) / (x.channels if kind is Softmax else 4)
    return replace(value.recoded(tensor, 2.0**-bits, 0, signal * 2**bits), rough=True, bounded=True)


def _applied(value: Value, function: Function) -> Value:
    match function:
        case Affine():
            return value.then(function)
        case Clip():
            return _clipped(value, function)
        case Leaky():
            return _leaky(value, function)
    assert isinstance(function, Curve)
    value.site.weaken(Guarantee.APPROXIMATE, f"no quantizer follows its {function.name}")
    if function.name == "sigmoid":
        return probabilities(logits(value), Sigmoid, INNER_BITS)
    if function.name == "tanh":
        return probabilities(logits(value.then(Affine(2.0))), Sigmoid, INNER_BITS).then(Affine(2.0, -1.0))
    return _interpolated(uniform(value), function)


def _clipped(value: Value, clip: Clip) -> Value:
    ends = value.at(value.ends)
    below, above = ends.min() < clip.low, ends.max() > clip.high
    if below and above:
        width = clip.high - clip.low
        # The signal that comes out can be no larger than the range that is let through.
        passing = width / 32 / weakest(abs(value.scale))
        value = replace(value, signal=min(value.signal, passing), bounded=True)
        step = shared_step([value], clip.low, per_channel=False, also=width)
        if width and not is_whole(width / step):
            value.site.weaken(*NO_GRID)
        return regridded(value, step, clip.low, 0, min(round(width / step[0]), LIMIT))
    if below or above:
        origin, low, high = (clip.low, 0, LIMIT) if below else (clip.high, -LIMIT, 0)
        return regridded(value, shared_step([value], origin, per_channel=True), origin, low, high)
    return value


def _leaky(value: Value, leaky: Leaky) -> Value:
    """slope * u + (1 - slope) * max(u, 0) + threshold * (u > 0), where u = x - threshold."""
    excess = value.then(Affine(offset=-leaky.threshold))
    terms = [_clipped(excess, Clip(low=0)).then(Affine(1 - leaky.slope))]
    if np.any(leaky.slope):
        terms.append(excess.then(Affine(leaky.slope)))
    if leaky.threshold:
        passes = staircase(value, value.ends, lambda x: (x > leaky.threshold).astype(np.int64), most=1)
        assert passes is not None
        terms.append(Value.of_codes(value.site, value.site.emit(passes, value.tensor), leaky.threshold))
    return added(value.site, terms)


def _interpolated(value: Value, curve: Curve) -> Value:
    """Straight lines between knots: tables give each piece's first code, its height and its slope."""
    value = coarsened(value, value.site.precision)
    site, x, step = value.site, value.tensor, float(value.scale[0])
    signal = min(value.signal * step, 1 / 8)
    tolerance = signal / 2**site.precision
    while (knots := _knots(curve, step, x.min, x.max, tolerance)) is None:
        tolerance *= 2
        if tolerance > signal / 2 ** (LEAST_PRECISION - 2):
            raise site.too_wide(np.array([2.0**62]))
    heights, lengths = curve.function(knots * step), np.maximum(np.diff(knots), 1)
    unit = float(power_of_two_below(tolerance / 2))
    slopes = np.diff(heights) / lengths / unit
    shift = min(int(lengths.max()).bit_length(), 60 - math.frexp(abs(heights).max() / unit + 1)[1])
    if shift < math.log2(signal / unit / step) - 24:
        raise site.too_wide(heights / unit * 2.0**LEAST_PRECISION)

    def table(entries: Floats) -> Steps:
        return Steps(knots[None, 1:-1], site.integers(entries)[None])

    shift = max(shift, 0)
    both = np.ones((2, x.channels), np.int64)
    distance = site.emit(Add(both * [[1], [-1]]), x, site.emit(table(knots[:-1].astype(np.float64)), x))
    rise = site.emit(Multiply(), distance, site.emit(table(slopes * 2.0**shift), x))
    rise = site.emit(Rescale.of(x.channels, 1, (1 << shift) // 2, shift), rise)
    total = site.emit(Add(both), rise, site.emit(table(heights[:-1] / unit), x))
    low, high = site.integers(np.array([heights.min(), heights.max()]) / unit).tolist()
    tensor = site.emit(Rescale.of(x.channels, low=low, high=high), total)
    bounded = value.bounded or abs(heights).max() < 256
    return replace(value.recoded(tensor, unit, 0, signal / 2 / unit), rough=True, bounded=bounded)


def _knots(curve: Curve, step: float, low: int, high: int, tolerance: float) -> Ints | None:
    """Codes between which the curve is straight to within the tolerance, or None if it takes too many."""
    knots = np.unique(np.clip([low, 0, *np.rint(np.divide(curve.turns, step)), high], low, high)).astype(
        np.int64
    )
    knots = np.unique([*knots, (low + high) // 2, low - 1, high + 1])
    shares = np.linspace(0, 1, 9)[:, None]
    while len(knots) <= _MOST_KNOTS:
        lengths = np.diff(knots)
        with np.errstate(over="ignore", invalid="ignore"):
            heights = curve.function((knots[:-1] + shares * lengths) * step)
            error = abs(heights - heights[0] - shares * (heights[-1] - heights[0])).max(axis=0)
        # Far from zero an error only has to be small beside the height.
        bent = ~(error <= tolerance * np.maximum(abs(heights).min(axis=0) * 8, 1)) & (lengths > 1)
        if not bent.any():
            return knots
        knots = np.union1d(knots, (knots[:-1] + lengths // 2)[bent])
    return None
