"""Quantizing a graph stage by stage, with the float and the quantized model run side by side."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from qexport.errors import QexportError
from qexport.ir.arrays import Floats
from qexport.ir.graph import Graph, Node, Op
from qexport.ir.ops import Add, Scan, SumPool
from qexport.quantize import loops
from qexport.quantize.activations import rounding_for, rounding_for_features
from qexport.quantize.bits import Widths
from qexport.quantize.fixed_point import Sum
from qexport.quantize.grid import Grid
from qexport.quantize.measure import LayerError, noise
from qexport.quantize.stages import Stage, continues_sums, has_float_weights, stages
from qexport.quantize.terms import Codes, Products, Route
from qexport.quantize.value import Value, applied, channel_means
from qexport.real.functions import SIGMOID, TANH, Clip, Curve, Leaky, Round
from qexport.real.ops import Linear, RealSoftmax

BYTE = 8
CURVE_INPUT_BITS = 10
POOLED_BITS = 12
ADDED_BITS = 16
SATURATION: dict[Op, float] = {SIGMOID: math.log(2), TANH: math.log(2) / 2}
"""How far the input must go for the curve to halve its distance from its limit."""


@dataclass
class Calibration:
    widths: Widths
    progress: Callable[[int, int], None]
    in_loop: bool = False
    watched: set[Node] = field(default_factory=set)
    floats: dict[Node, Floats] = field(default_factory=dict)
    """The float model's values: those still to be read, and those of the watched nodes."""
    grids: dict[Node, Grid | None] = field(default_factory=dict)
    """For each node of the quantized graph that ends a stage."""
    approximated: set[str] = field(default_factory=set)
    errors: list[LayerError] = field(default_factory=list)
    _values: dict[Node, Value] = field(default_factory=dict)
    _narrowed: dict[Node, Value] = field(default_factory=dict)

    def quantized(
        self, graph: Graph[Node], inputs: Sequence[Value], samples: Sequence[Floats]
    ) -> Graph[Node]:
        """`inputs` are the graph's inputs as they arrive, and `samples` as the float model sees them."""
        self._values = dict(zip(graph.inputs, inputs, strict=True))
        self.floats = dict(zip(graph.inputs, samples, strict=True))
        self.grids |= {value.node: value.grid for value in inputs}
        plan = stages(graph)
        uses = Counter([*graph.outputs, *self.watched, *(x for stage in plan for x in stage.operands)])
        for done, stage in enumerate(plan):
            self.progress(done, len(plan))
            self._add(stage)
            for operand in stage.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del self._values[operand], self.floats[operand]
                    self._narrowed.pop(operand, None)
        self.progress(len(plan), len(plan))
        return Graph(graph.inputs, tuple(self._values[node].node for node in graph.outputs))

    def _add(self, stage: Stage) -> None:
        head, end = stage.nodes[0], stage.nodes[-1]
        floats = stage.evaluate(self.floats)
        if not np.isfinite(floats[end]).all():
            raise QexportError(f"layer {end.layer!r} gives NaN or infinity on the calibration data.")
        if isinstance(head.op, Scan) and has_float_weights(head):
            value = self._looped(head, head.op)
            self._record(stage, value, floats[end])
        elif stage.rounded or has_float_weights(head):
            value = self._requantized(stage, floats)
            self._record(stage, value, floats[end])
        else:
            value = self._copied(stage.nodes)
        self._values[end], self.grids[value.node] = value, value.grid
        self.floats |= {node: floats[node] for node in stage.nodes if node is end or node in self.watched}

    def _requantized(self, stage: Stage, floats: dict[Node, Floats]) -> Value:
        head, end = stage.nodes[0], stage.nodes[-1]
        if _pools_globally(head) and (pooled := self._copied(stage.nodes)).grid and pooled.grid.narrow:
            return pooled
        if stage.rounded:
            bits = self._activation_bits(stage)
            rounding = rounding_for(floats[end], bits, stage.one_scale, _ceiling(stage, bits))
        else:
            rounding = _nominal_rounding(floats[end])
        value = self._summed(stage, floats, rounding)
        if isinstance(end.op, Clip):
            value = value.then(end.op, end.layer)
        return _rounded(value, rounding, end.layer, narrow=not self.in_loop) if stage.rounded else value

    def _activation_bits(self, stage: Stage) -> int:
        bits, head = self.widths.of(stage.nodes).activations, stage.nodes[0]
        if self.in_loop and not isinstance(head.op, Curve):
            return max(bits, loops.INNER_BITS)
        if _pools_globally(head):
            return max(bits, POOLED_BITS)
        if stage.readers and all(isinstance(x.op, Curve | Leaky | RealSoftmax) for x in stage.readers):
            return max(bits, CURVE_INPUT_BITS)
        return bits

    def _looped(self, node: Node, scan: Scan) -> Value:
        sequence = self._narrow(node.inputs[0], node)
        samples = loops.step_samples(scan, [self.floats[x] for x in node.inputs])
        body = loops.with_rounded_states(scan.body, samples, self.widths.of([node]).activations)
        grids = [sequence.grid, *(None for _ in node.inputs[1:])]
        inner = Calibration(self.widths, lambda done, total: None, in_loop=True)
        body = inner.quantized(body, list(map(Value, body.inputs, samples, grids)), samples)
        first_states = [self._values[x] for x in node.inputs[1:]]
        value = applied(replace(scan, body=body), [sequence, *first_states], node.layer)
        return replace(value, grid=inner.grids[body.outputs[0]])

    def _summed(self, stage: Stage, floats: dict[Node, Floats], rounding: Round) -> Value:
        """The stage up to its clip."""
        head, nodes = stage.nodes[0], [node for node in stage.nodes if not isinstance(node.op, Clip)]
        first: Callable[[Route], Codes | Products]
        if isinstance(head.op, Linear) and not head.op.quantized:
            top = 2 ** (self.widths.of([head]).weights - 1) - 1
            source = self._narrow(head.inputs[0], head)
            first = partial(Products, source, layer=head.layer, conv=head.op.conv, top=top)
            start, passed = head, nodes[1:]
        else:
            start, passed = (head.inputs[0], nodes) if continues_sums(head) else (head, nodes[1:])
            source = self._copied([head]) if start is head else self._values[start]
            if not source.grid:
                return self._copied(nodes) if nodes else source
            first = partial(Codes, source, layer=head.layer)
        means = channel_means(floats[(start, *passed)[-1]])
        return Sum(start, first, passed, self._narrow).settled(rounding, means)

    def _narrow(self, node: Node, reader: Node) -> Value:
        """The node's value on few enough codes for its reader. It is rounded if it is not yet."""
        value, bits = self._values[node], max(self.widths.of([node]).activations, BYTE)
        most_bits = ADDED_BITS if isinstance(reader.op, Add) else bits
        padded = isinstance(reader.op, Linear) and reader.op.conv.window.padded
        grid = value.grid
        if grid and (grid.narrow or grid.high - grid.low < 2**most_bits) and (grid.can_pad or not padded):
            return value
        if node not in self._narrowed:
            rounding = rounding_for_features(self.floats[node], bits)
            if grid:
                first = partial(Codes, value, layer=reader.layer)
                value = Sum(node, first, (), self._narrow).settled(rounding, channel_means(self.floats[node]))
            value = self._narrowed[node] = _rounded(value, rounding, reader.layer)
            self.grids[value.node] = value.grid
        return self._narrowed[node]

    def _copied(self, nodes: Sequence[Node]) -> Value:
        made: dict[Node, Value] = {}
        for node in nodes:
            made[node] = applied(node.op, [made.get(x) or self._values[x] for x in node.inputs], node.layer)
        return made[nodes[-1]]

    def _record(self, stage: Stage, value: Value, expected: Floats) -> None:
        head, end = stage.nodes[0], stage.nodes[-1]
        alone = stage.evaluate({x: self._values[x].data for x in stage.operands})[end]
        self.approximated |= {node.layer for node in stage.nodes}
        weight_bits = self.widths.of([head]).weights if has_float_weights(head) else None
        grid = value.grid if stage.rounded or isinstance(head.op, Scan) else None
        activation_bits = (grid.high - grid.low).bit_length() if grid else None
        added, total = noise([value.data], [alone]), noise([value.data], [expected])
        self.errors.append(LayerError(head.layer, weight_bits, activation_bits, added, total))


def _rounded(value: Value, rounding: Round, layer: str, narrow: bool = True) -> Value:
    result = value.then(rounding, layer)
    return replace(result, grid=Grid.of(rounding, result.node.channels, narrow))


def _nominal_rounding(values: Floats) -> Round:
    """What sums that stay wide are measured against. A power of two, so that they share a grid."""
    return Round(2.0 ** math.ceil(math.log2(abs(values).max() or 1) - BYTE), 0, 0)


def _pools_globally(node: Node) -> bool:
    return isinstance(node.op, SumPool) and node.size == node.channels


def _ceiling(stage: Stage, bits: int) -> float:
    """The magnitude that the stage's result cannot pass, or beyond which its readers see no difference."""
    end = stage.nodes[-1].op
    if isinstance(end, Clip):
        return max(end.high, -end.low)
    if end in SATURATION:
        return 1.0
    return (bits + 1) * max((SATURATION.get(x.op, math.inf) for x in stage.readers), default=math.inf)
