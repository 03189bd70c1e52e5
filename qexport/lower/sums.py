"""Weighted sums: dense layers, convolutions and additions."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qexport.errors import UnsupportedError
from qexport.ir.arrays import LIMIT, Array, Floats
from qexport.ir.ops import Add, Conv
from qexport.ir.program import Guarantee
from qexport.lower.grids import common_step, float32_step, grain, is_whole, power_of_two_below
from qexport.lower.regrid import coarsened, zeroed
from qexport.lower.site import LEAST_PRECISION, PRECISION, Site
from qexport.lower.value import Value, weakest
from qexport.real.ops import Linear

_WIDEST_SUM = LIMIT / 4
_WIDEST_CODE = 2**31 - 1


def linear(site: Site, op: Linear, value: Value) -> Value:
    """The input's scales go into the weights, and its offsets into the result's."""
    if not op.quantized and not value.bounded:
        advice = (
            "Nothing bounds its input, so it needs data: pass --calibrate with samples of the model's input,"
            " or give the input's range with --input-format."
        )
        raise UnsupportedError(site.layer, "weights", "float", advice)
    conv = op.conv
    if value.rough or not op.quantized or value.tensor.bits > 48:
        value = _operand(value, site.precision)
    value, pad_code = with_code_for(value, conv.pad_value) if conv.window.padded else (value, 0)
    weights = conv.weights.reshape(conv.window.taps, *conv.weights.shape[2:])
    terms = weights * by_weight(conv, value.scale)
    largest = by_weight(conv, np.maximum(abs(value.ends).max(axis=0), abs(pad_code)).astype(np.float64))
    step, exact = _weight_step(site, terms, largest, keep=op.quantized)
    step = _plainest(step, abs(terms).max(axis=(0, 1))) if exact else step
    codes = np.rint(terms / step)
    offset = (weights.sum(axis=0) * by_weight(conv, value.offset)).sum(axis=0)
    if not exact:
        offset += ((terms - codes * step).sum(axis=0) * by_weight(conv, _anchor(value))).sum(axis=0)
    integer = Conv(site.integers(codes).reshape(conv.weights.shape), conv.window, conv.groups, pad_code)
    gain = np.sqrt(np.einsum("tio,tio->o", codes, codes))
    tensor = site.emit(integer, value.tensor)
    result = value.recoded(tensor, step * (gain > 0), offset, value.signal * weakest(gain))
    return replace(result, site=site, rough=value.rough or not exact)


def added(site: Site, values: Sequence[Value]) -> Value:
    """The sum of affine values whose tensors have one shape."""
    values = [coarsened(value, site.precision + 2) if value.rough else value for value in values]
    terms = np.stack([value.scale for value in values])
    largest = np.stack([abs(value.ends).max(axis=0) for value in values]).astype(np.float64)
    rough = any(value.rough for value in values)
    step, exact = _weight_step(site, terms[None], largest, keep=not rough)
    factors = np.rint(terms / step)
    offset = np.sum([value.offset for value in values], axis=0)
    if not exact:
        offset += ((terms - factors * step) * [_anchor(value) for value in values]).sum(axis=0)
    tensor = site.emit(Add(site.integers(factors)), *(value.tensor for value in values))
    signal = weakest(np.max(abs(factors).T * [value.signal for value in values], axis=1))
    result = values[0].recoded(tensor, step * factors.any(axis=0), offset, signal)
    return replace(result, site=site, rough=rough or not exact, bounded=all(v.bounded for v in values))


def with_code_for(value: Value, real: float) -> tuple[Value, int]:
    """The value, on other codes if need be, and the one code that means `real` in every channel."""
    if value.scale.all():
        codes = (real - value.offset) / value.scale
        code = round(codes[0])
        near = min(value.tensor.min, 0) <= code <= max(value.tensor.max, 0)
        if near and is_whole(codes) and np.all(np.rint(codes) == code):
            return value, code
    return zeroed(value, real), 0


def by_weight(conv: Conv, per_channel: Array) -> Array:
    """For each of a tap's (inputs, outputs) weights, the entry of the input channel that it reads."""
    columns = per_channel.reshape(conv.groups, -1).T
    return columns if conv.groups == 1 else np.repeat(columns, conv.weights.shape[-1] // conv.groups, axis=1)


def _operand(value: Value, precision: int) -> Value:
    """Coarsened. Sixteen bits multiply much faster than more, so they are worth a little precision."""
    in_sixteen_bits = math.floor(math.log2(value.signal)) - (value.tensor.bits - 16)
    if precision == PRECISION and LEAST_PRECISION - 1 <= in_sixteen_bits < precision:
        precision = in_sixteen_bits
    return coarsened(value, precision)


def _anchor(value: Value) -> Floats:
    """The code nearest to a real zero. Rounded weights are made to be right there."""
    zero = np.divide(-value.offset, value.scale, out=np.zeros_like(value.scale), where=value.scale != 0)
    return zero.clip(*value.ends)


def _weight_step(site: Site, terms: Floats, largest: Floats, keep: bool) -> tuple[Floats, bool]:
    """A step for each output, and whether the weights lie on it.

    `terms` is (taps, inputs, outputs), and `largest` bounds the code that each one multiplies.
    `keep` says that the weights' own grid is worth wide codes.
    """
    columns, sizes = terms.reshape(-1, terms.shape[-1]), abs(terms)
    peak = sizes.max(axis=(0, 1))
    finest = (sizes.sum(axis=0) * largest).sum(axis=0) / _WIDEST_SUM
    step = common_step(columns)
    if keep and (noisy := peak > step * 2**20).any():
        tolerant = float32_step(columns[:, noisy])
        step[noisy] = np.where(np.isnan(tolerant), step[noisy], tolerant)
        if not np.isnan(tolerant).all():
            site.weaken(Guarantee.ROUNDED, "float32 cannot hold its weights' grid")
    on_grid = (peak <= step * (_WIDEST_CODE if keep else 2**15)) & (step >= finest)
    if on_grid.all():
        return step, True

    site.weaken(Guarantee.APPROXIMATE, "its weights share no grid and are rounded to a fine one")
    # Each weight's error counts for as much as the range that it multiplies.
    power = ((terms**2).sum(axis=0) * largest**2).sum(axis=0)
    typical = np.sqrt(power / np.maximum(len(terms) * (largest**2).sum(axis=0), 1))
    typical = np.where(typical > 0, typical, peak)
    fine = np.minimum(peak / (2 ** (site.precision + 2) - 0.5), typical / 2 ** (site.precision - 2))
    if (short := ~on_grid & (finest > typical / 2**LEAST_PRECISION)).any():
        raise site.too_wide(finest[short] / typical[short] * 2**LEAST_PRECISION * _WIDEST_SUM)
    coarse = on_grid & (peak <= step * 2**15)
    return np.where(coarse, step, power_of_two_below(np.maximum(fine, finest))), False


def _plainest(step: Floats, peak: Floats) -> Floats:
    """Undoes factors that binary weights share by chance: they save no bits, and would cost a multiplier."""
    room = 2.0 ** np.frexp(np.rint(peak / step).max())[1]
    binary = grain(step)
    if np.any(peak >= binary * room):
        return step
    finest = binary.min(where=peak > 0, initial=binary.max())
    return np.full_like(step, finest) if peak.max() < finest * room else binary
