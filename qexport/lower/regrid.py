"""Putting affine values on another grid: exactly where one exists, else finely enough."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from qexport.ir.arrays import LIMIT, Floats, bit_lengths
from qexport.ir.graph import Tensor
from qexport.ir.ops import Rescale
from qexport.ir.program import Guarantee
from qexport.lower.grids import common_step, grain, is_whole, power_of_two_below
from qexport.lower.site import LEAST_PRECISION, Site
from qexport.lower.value import Value, weakest

NO_GRID = Guarantee.APPROXIMATE, "its values share no grid and are rounded to a fine one"
_MULTIPLIER_BITS = 30


def rescaled(site: Site, tensor: Tensor, op: Rescale) -> Tensor:
    """Emits the op, unless it changes nothing."""
    plain = np.all(op.multiplier == 1) and not op.offset.any() and not op.shift.any()
    return tensor if plain and op.low <= tensor.min and tensor.max <= op.high else site.emit(op, tensor)


def shared_step(
    values: Sequence[Value], origin: ArrayLike = 0.0, *, per_channel: bool, also: float = 0.0
) -> Floats:
    """A step for all the values, counted from `origin`. It divides `also` too, if it is exact."""
    scales = abs(np.stack([value.scale for value in values]))
    offsets = np.stack([value.offset - np.asarray(origin) for value in values])
    numbers = np.vstack([scales, offsets, np.full_like(scales[0], also)])
    reach = np.max([value.reach for value in values], axis=0) + np.abs(origin)
    fine = np.stack([abs(value.scale) * _fine_codes(value, value.site.precision) for value in values])
    if per_channel:
        fine = fine.min(axis=0, where=fine > 0, initial=np.inf)
        fine = np.where(np.isfinite(fine), fine, power_of_two_below(reach) / 2**24)
    else:
        numbers, scales, reach = numbers.reshape(-1, 1), scales.reshape(-1, 1), reach.max()
        fine = np.array([weakest(fine) if fine.any() else reach / 2**24])
        if np.ptp(scales) or not scales.any():  # Otherwise a shift is all it takes to get there.
            fine = power_of_two_below(fine)
    exact = common_step(numbers)
    worthwhile = exact >= fine
    if not any(value.rough for value in values):
        # Keep what float32 would keep, and whatever widens the codes by a byte at most.
        finest = scales.min(axis=0, where=scales > 0, initial=np.inf)
        worthwhile |= (reach <= exact * 2**24) | ((exact * 256 >= finest) & (reach < exact * LIMIT / 2))
    return np.broadcast_to(np.where(worthwhile, exact, fine), values[0].tensor.channels)


def regridded(
    value: Value,
    step: ArrayLike,
    origin: ArrayLike = 0.0,
    low: int = -LIMIT,
    high: int = LIMIT,
    loss: tuple[Guarantee, str] = NO_GRID,
) -> Value:
    """As codes from low to high, with this scale and offset. `loss` is recorded if it has to round."""
    site, step = value.site, np.asarray(step, np.float64)
    slope, start = value.scale / step, (value.offset - np.asarray(origin)) / step
    if exact := is_whole(slope) and is_whole(start):
        multiplier = np.where(value.ends.any(axis=0), site.integers(slope), 1)
        op = Rescale.of(value.tensor.channels, multiplier, site.integers(start), 0, low, high)
    else:
        site.weaken(*loss)
        if value.tensor.bits > 62 - _MULTIPLIER_BITS and np.any(grain(slope) < abs(slope)):
            value = coarsened(value, site.precision + 2)
        op = _nearest(value, step, np.asarray(origin), low, high)
    signal = weakest(value.signal * abs(value.scale / step))
    result = value.recoded(rescaled(site, value.tensor, op), step, origin, signal)
    return replace(result, rough=value.rough or not exact)


def zeroed(value: Value, origin: float = 0.0) -> Value:
    """With code 0 at `origin` in every channel."""
    if np.all(value.offset == origin):
        return value
    return regridded(value, shared_step([value], origin, per_channel=True), origin)


def coarsened(value: Value, precision: int) -> Value:
    """Without the bits that lie more than `precision` below the signal."""
    codes = _fine_codes(value, precision)
    if codes <= 2:
        return value
    value.site.weaken(*NO_GRID)
    op = Rescale.of(value.tensor.channels, 1, int(codes) // 2, int(codes).bit_length() - 1)
    tensor = value.site.emit(op, value.tensor)
    return replace(value.recoded(tensor, value.scale * codes, value.offset, value.signal / codes), rough=True)


def _fine_codes(value: Value, precision: int) -> float:
    return float(power_of_two_below(value.signal)) / 2**precision


def _nearest(value: Value, step: Floats, origin: Floats, low: int, high: int) -> Rescale:
    """Within 3/4 of a step; or, where the range is too wide for that, best around the origin."""
    site, slope, start = value.site, value.scale / step, (value.offset - origin) / step
    largest = abs(value.ends).max(axis=0)
    room = 61 - np.frexp(largest * abs(slope) + abs(start) + 1)[1]
    slope_bits = np.frexp(slope)[1]
    wanted = np.minimum(bit_lengths(largest) + 2, _MULTIPLIER_BITS - slope_bits)
    lossless = -np.log2(np.minimum(grain(slope), 1))
    shift = np.minimum(np.minimum(wanted, lossless), room).clip(0).astype(np.int64)
    short = (shift < np.minimum(wanted, lossless)) & (shift + slope_bits < LEAST_PRECISION + 2)
    if short.any():
        raise site.too_wide(largest[short] * 2.0 ** (LEAST_PRECISION + 4))
    unit = 2.0**shift
    multiplier = site.integers(slope * unit)
    anchor = np.divide(-start, slope, out=np.zeros_like(slope), where=slope != 0).clip(*value.ends)
    offset = np.floor((start + 0.5) * unit + (slope * unit - multiplier) * anchor)
    return Rescale(multiplier, site.integers(offset), shift, low, high)
