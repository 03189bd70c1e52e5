"""The format of an input, from samples of it."""

import math

import numpy as np

from qexport.errors import QexportError
from qexport.ir.arrays import Array, Floats, Ints
from qexport.ir.graph import Graph, Node
from qexport.ir.ops import Scan
from qexport.lower import InputFormat, quantizer_format
from qexport.options import Bits
from qexport.quantize.grid import Grid
from qexport.quantize.stages import has_float_weights
from qexport.quantize.value import Value
from qexport.real.functions import Quantizer, Round
from qexport.real.ops import Linear, RowScaledDense

USUAL_STEPS = (1.0, 1 / 255, 1 / 256)
WIDE_BITS = 16
WIDEST_BITS = 24
WIDE_HEADROOM = 2
UNEVEN = 16
"""A channel that spans less than this part of the whole range needs more steps than one byte has."""


def input_format(
    graph: Graph[Node], node: Node, given: InputFormat | None, samples: Array, bits: Bits
) -> InputFormat:
    if given:
        _check_fit(node, given, samples)
    one_byte = bits.activations <= 8 and not _meets_trained_layer(graph, node)
    return given or quantizer_format(graph, node) or _found_in(samples, one_byte)


def encoded(values: Floats, form: InputFormat) -> Ints:
    return (np.rint(values / form.scale) + form.zero_point).clip(form.low, form.high).astype(np.int64)


def input_value(node: Node, codes: Ints, form: InputFormat) -> Value:
    grid = Grid.of(Round(form.scale, form.low, form.high, form.zero_point), node.channels)
    return Value(node, (codes - form.zero_point) * grid.step, grid)


def _check_fit(node: Node, form: InputFormat, samples: Array) -> None:
    low, high = ((code - form.zero_point) * form.scale for code in (form.low, form.high))
    if samples.min() < low - form.scale or samples.max() > high + form.scale:
        raise QexportError(
            f"calibration data for input {node.layer!r} runs from {samples.min():g} to {samples.max():g},"
            f" but --input-format holds {low:g} to {high:g}. Pass real values, as the Keras model takes them."
        )


def _meets_trained_layer(graph: Graph[Node], source: Node) -> bool:
    """Whether anything but float weights gets to see how finely the input is resolved."""
    reached = {source}
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs) and not has_float_weights(node):
            reached.add(node)
    trained = Linear | Quantizer | RowScaledDense | Scan
    return any(isinstance(node.op, trained) for node in reached)


def _found_in(samples: Array, one_byte: bool) -> InputFormat:
    """The samples' own grid if they have one, or else one that spans them."""
    values = np.union1d(samples, 0).astype(np.float64)
    if own := _own_grid(values):
        return own
    peak = float(abs(values).max())
    spans = np.ptp(samples.astype(np.float64).reshape(-1, samples.shape[-1]), axis=0)
    spread = np.ptp(values) / spans.min(where=spans > 0, initial=np.inf)
    if not one_byte or spread > UNEVEN:
        half = 2 ** ((WIDE_BITS if spread < UNEVEN**2 else WIDEST_BITS) - 1)
        step = 2.0 ** math.ceil(math.log2(WIDE_HEADROOM * peak / half))
        return InputFormat.spanning(-half, half - 1, step, "calibration")
    if math.isclose(-values[0], values[-1], rel_tol=0.05):
        return _holding(-127, 127, peak / 127)
    step = (values[-1] - values[0]) / 255
    return _holding(round(values[0] / step), round(values[0] / step) + 255, float(step))


def _own_grid(values: Floats) -> InputFormat | None:
    peak = abs(values).max()
    # float32 blurs the gap between neighbours, so the step is taken from the largest value.
    found = peak / max(round(peak / np.diff(values).min()), 1)
    if (whole := round(1 / found)) and math.isclose(whole * found, 1, rel_tol=1e-6):
        found = 1 / whole
    formats = [
        _holding(round(values[0] / step), round(values[-1] / step), float(step))
        for step in (*USUAL_STEPS, found)
        if np.ptp(values) / step < 2**WIDE_BITS - 0.5
        and abs(values - np.rint(values / step) * step).max() < 1e-6 * peak
    ]
    return min(formats, key=lambda option: option.high - option.low, default=None)


def _holding(lowest: int, highest: int, step: float) -> InputFormat:
    """All codes of one or two bytes, with a zero point only where the steps need one."""
    count = 1 << (8 if highest - lowest < 256 else WIDE_BITS)
    if lowest == 0:
        return InputFormat.spanning(0, count - 1, step, "calibration")
    low, high = -count // 2, count // 2 - 1
    zero_point = 0 if low <= lowest and highest <= high else (-lowest - highest - 1) // 2
    return InputFormat.spanning(low, high, step, "calibration", zero_point)
