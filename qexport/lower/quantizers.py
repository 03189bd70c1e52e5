"""A quantizer and the chain of functions before it, as the cheapest ops that equal them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qexport.ir.arrays import LIMIT, Array, Floats, Ints
from qexport.ir.graph import Tensor
from qexport.ir.ops import Rescale, Steps
from qexport.ir.program import Guarantee
from qexport.lower.activations import settled
from qexport.lower.grids import common_step, is_whole, power_of_two_below, rational_step
from qexport.lower.ramps import Ramp
from qexport.lower.regrid import regridded, rescaled
from qexport.lower.site import Site
from qexport.lower.thresholds import staircase
from qexport.lower.value import Value
from qexport.real.functions import Affine, Clip, Quantizer, Round, Staircase

_SMALL_TABLE = 1 << 9
_LARGEST_TABLE = 1 << 17
_LONGEST_ROW = 1 << 12
_UNPROVEN = (
    Guarantee.APPROXIMATE,
    "it has too many levels to prove, so a value next to a tie can be one step off",
)


def quantized(value: Value, quantizer: Quantizer) -> Value:
    if isinstance(quantizer, Round):
        result = _rounded(value, quantizer)
    else:
        assert isinstance(quantizer, Staircase)
        result = _stepped(value, quantizer)
    return replace(result, moves=value.moves)


def level_codes(site: Site, levels: Floats) -> tuple[Ints, float]:
    """Codes and a scale for a set of real numbers."""
    column = levels.reshape(-1, 1)
    peak, step = abs(levels).max(), common_step(column)[0]
    if peak > step * 2**20 and not np.isnan(tolerant := rational_step(column, 2.0**-23, 2**9)[0]):
        site.weaken(Guarantee.ROUNDED, "float32 cannot hold its levels' grid")
        step = tolerant
    elif peak > step * 2**31:
        site.weaken(Guarantee.APPROXIMATE, "its levels share no grid of 32 bits and are rounded to one")
        step = power_of_two_below(min(peak, 2.0**6) / 2**24)
    return site.integers(levels / step), float(step)


def _rounded(value: Value, quantizer: Round) -> Value:
    site = value.site
    if quantizer.ties == "up":
        site.weaken(Guarantee.APPROXIMATE, "quantized after training")
    elif zero := quantizer.zero_point:  # A Rescale would take the parity with the zero point added.
        quantizer = replace(quantizer, low=quantizer.low - zero, high=quantizer.high - zero, zero_point=0)
    if all(isinstance(function, Affine | Clip) for function in value.pending):
        tensor = _ramp(value, quantizer)
    else:
        tensor = _table(value, quantizer) or _ramp(settled(value), quantizer)
    return Value.of_codes(site, tensor, quantizer.step, -quantizer.zero_point * np.asarray(quantizer.step))


def _table(value: Value, quantizer: Round) -> Tensor | None:
    in_steps = value.then(
        Affine(1 / np.asarray(quantizer.step) if np.ndim(quantizer.step) else 1 / quantizer.step)
    )
    index = replace(quantizer, step=1.0).codes
    found = _steps(in_steps, lambda x: index(x).astype(np.int64), quantizer.high - quantizer.low)
    return None if found is None else _emit_steps(value.site, *found)


def _stepped(value: Value, quantizer: Staircase) -> Value:
    site, edges = value.site, quantizer.edges
    found = _steps(value, lambda x: np.searchsorted(edges, x, side="right"), len(edges), most=LIMIT)
    assert found is not None
    tensor, steps = found
    if len(edges) == 1:  # Codes 0 and 1 take one bit, whatever the levels.
        low, high = quantizer.levels
        return Value.of_codes(site, _emit_steps(site, tensor, steps), high - low, low)
    codes, scale = level_codes(site, quantizer.levels[steps.levels])
    result = Value.of_codes(site, _emit_steps(site, tensor, replace(steps, levels=codes)), scale)
    return result


def _steps(
    value: Value, index: Callable[[Array], Ints], count: int, most: int = _LONGEST_ROW
) -> tuple[Tensor, Steps] | None:
    """A table, and the tensor to look up in it. Channels share a row if they can."""
    channels = value.tensor.channels
    if count * channels > _SMALL_TABLE and count > 2 and _alike(value.with_constants(np.copy), skip=2):
        step = common_step(np.concatenate([value.scale, value.offset])[:, None])
        if value.reach.max() < step[0] * 2.0 ** max(value.tensor.bits + 4, 30):
            value = replace(regridded(replace(value, pending=()), step), pending=value.pending)
    if _alike(value):
        ends = np.array([[value.tensor.min], [value.tensor.max]])
        steps = staircase(value.with_constants(lambda constant: constant[:1]), ends, index, most)
    else:
        steps = staircase(
            value, value.ends, index, most if most == LIMIT else min(most, _LARGEST_TABLE // channels)
        )
    return None if steps is None else (value.tensor, steps)


def _alike(value: Value, skip: int = 0) -> bool:
    return all(np.all(constant == constant[0]) for constant in list(value.constants)[skip:])


def _emit_steps(site: Site, tensor: Tensor, steps: Steps) -> Tensor:
    low, high = int(steps.levels.min()), int(steps.levels.max())
    if steps.thresholds.shape[1] > 1 or high - low > 1:
        return site.emit(steps, tensor)
    before, after = steps.levels.T
    direction = after - before
    offset = after - direction * steps.thresholds[:, 0]
    return rescaled(site, tensor, Rescale.of(tensor.channels, direction, offset, 0, low, high))


def _ramp(value: Value, quantizer: Round) -> Tensor:
    """For a chain of Affines and Clips. Rounding is monotone, so the clipping can come last."""
    line, limits = replace(value, pending=()), np.full((2, value.tensor.channels), [[-1e200], [1e200]])
    for function in value.pending:
        limits = np.sort(function.evaluate(limits), axis=0)
        line = line.then(function) if isinstance(function, Affine) else line
    line = line.then(Affine(1 / np.asarray(quantizer.step), float(quantizer.zero_point)))
    lows, highs = quantizer.codes(limits).astype(np.int64)
    tensor = _rounded_line(line, int(lows.min()), int(highs.max()), quantizer.ties == "even")
    return _clamped(value.site, tensor, lows, highs)


def _rounded_line(line: Value, low: int, high: int, ties_to_even: bool) -> Tensor:
    site = line.site

    def ramp() -> Ramp:
        return Ramp(line.scale, line.offset, line.ends, low, high, ties_to_even)

    if not line.rough and (op := ramp().rescale()):
        return rescaled(site, line.tensor, op)
    if line.tensor.bits > 30:
        line = _windowed(line, low, high)
        if not line.rough and (op := ramp().rescale()):
            return rescaled(site, line.tensor, op)
    if not line.rough:
        # Ties that fall to even codes, as after a division by 6, are too irregular for one floor.
        # A grid that is finer than the line's own keeps them apart from their neighbours.
        step = common_step(np.stack([line.scale, line.offset, np.ones_like(line.scale)])).min()
        if step > 2.0**-16 and line.tensor.bits < 26 and line.reach.max() < step * 2**26:
            fine = regridded(line, power_of_two_below(step) / 4, loss=(Guarantee.EXACT, ""))
            if is_whole(1 / fine.scale) and (
                op := replace(ramp(), slope=fine.scale, start=fine.offset, ends=fine.ends).rescale()
            ):
                return rescaled(site, fine.tensor, op)
        if tensor := _table(line, Round(1.0, low, high, ties="even" if ties_to_even else "up")):
            return tensor
    return regridded(line, 1.0, 0.0, low, high, _UNPROVEN).tensor


def _windowed(line: Value, low: int, high: int) -> Value:
    """On codes that are clipped to where the line runs from low to high, which leaves room for a multiplier."""
    slope = np.where(line.scale == 0, np.inf, line.scale)
    crossings = np.sort((np.array([[low - 1], [high + 1]]) - line.offset) / slope, axis=0) + np.array(
        [[-2], [2]]
    )
    first, last = crossings.clip(*line.ends).astype(np.int64)
    op = Rescale.of(line.tensor.channels, 1, -first, 0, 0, int((last - first).max()))
    return line.recoded(
        line.site.emit(op, line.tensor), line.scale, line.offset + first * line.scale, line.signal
    )


def _clamped(site: Site, tensor: Tensor, lows: Ints, highs: Ints) -> Tensor:
    """A Rescale has one pair of limits, so limits per channel are each moved to zero in turn."""
    moved = np.zeros_like(lows)
    below, above = np.any(tensor.low < lows), np.any(tensor.high > highs)
    if below:
        tensor, moved = site.emit(Rescale.of(tensor.channels, 1, -lows, low=0), tensor), lows
    if above:
        tensor, moved = site.emit(Rescale.of(tensor.channels, 1, moved - highs, high=0), tensor), highs
    return rescaled(site, tensor, Rescale.of(tensor.channels, 1, moved))
