"""Quantizing a graph stage by stage, with the float and the quantized model run side by side."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from qexport.errors import QexportError
from qexport.ir.arrays import LIMIT, Floats
from qexport.ir.graph import Graph, Node
from qexport.ir.ops import Add, Scan
from qexport.quantize import loops
from qexport.quantize.activations import nominal_rounding, stage_rounding
from qexport.quantize.bits import Widths
from qexport.quantize.fixed_point import Sum
from qexport.quantize.grid import Grid
from qexport.quantize.measure import LayerError, noise
from qexport.quantize.ranges import rounding_for, rounding_for_features
from qexport.quantize.stages import Stage, continues_sums, has_float_weights, stages
from qexport.quantize.terms import Codes, Products
from qexport.quantize.value import Value, applied
from qexport.real.functions import Clip, Round
from qexport.real.ops import Linear, RowScaledDense

BYTE = 8
ADDED_BITS = 16
"""An Add has no weights, so it takes wider codes as they are."""


@dataclass
class Calibration:
    widths: Widths
    progress: Callable[[int, int], None]
    states: dict[Node, Round] = field(default_factory=dict)
    """In the body of a loop, how each next state is rounded."""
    watched: set[Node] = field(default_factory=set)
    floats: dict[Node, Floats] = field(default_factory=dict)
    """The float model's values: those still to be read, and those of the watched nodes."""
    grids: dict[Node, Grid | None] = field(default_factory=dict)
    """For each node of the quantized graph that ends a stage."""
    approximated: set[str] = field(default_factory=set)
    errors: list[LayerError] = field(default_factory=list)
    _values: dict[Node, Value] = field(default_factory=dict)

    def quantized(
        self, graph: Graph[Node], inputs: Sequence[Value], samples: Sequence[Floats]
    ) -> Graph[Node]:
        """`inputs` are the graph's inputs as they arrive, and `samples` as the float model sees them."""
        self._values = dict(zip(graph.inputs, inputs, strict=True))
        self.floats = dict(zip(graph.inputs, samples, strict=True))
        self.grids |= {value.node: value.grid for value in inputs}
        plan = stages(graph, ends_wide=not self.states)
        uses = Counter([*graph.outputs, *self.watched, *(x for stage in plan for x in stage.operands)])
        for done, stage in enumerate(plan):
            self.progress(done, len(plan))
            self._add(stage)
            for operand in stage.operands:
                uses[operand] -= 1
                if not uses[operand]:
                    del self._values[operand], self.floats[operand]
        self.progress(len(plan), len(plan))
        return Graph(graph.inputs, tuple(self._values[node].node for node in graph.outputs))

    def _add(self, stage: Stage) -> None:
        with np.errstate(all="ignore"):
            floats = stage.evaluate(self.floats)
        if not np.isfinite(floats[stage.end]).all():
            raise QexportError(f"layer {stage.end.layer!r} gives NaN or infinity on the calibration data.")
        if stage.rounded or has_float_weights(stage.head):
            value = self._changed(stage, floats)
            self._record(stage, value, floats[stage.end])
        else:
            value = self._copied(stage.nodes)
        self._values[stage.end], self.grids[value.node] = value, value.grid
        self.floats |= {
            node: floats[node] for node in stage.nodes if node is stage.end or node in self.watched
        }

    def _changed(self, stage: Stage, floats: dict[Node, Floats]) -> Value:
        end = stage.end
        if isinstance(end.op, Scan):
            return self._looped(end, end.op)
        if stage.pools_globally and (pooled := self._copied(stage.nodes)).grid and pooled.grid.narrow:
            return pooled
        if stage.rounded:
            bits = self.widths.of(stage.nodes).activations
            rounding = self.states.get(end) or stage_rounding(stage, floats[end], bits, bool(self.states))
        else:
            rounding = nominal_rounding(floats[end])
        if total := self._sum(stage):
            value, units = total.settled(rounding, floats)
            value = value.then(end.op, end.layer) if isinstance(end.op, Clip) else value
            if not stage.rounded:  # This Round loses nothing. It says which grid the sums are on.
                rounding = Round(float(units[0]), -LIMIT, LIMIT, ties="up")
        else:
            value = self._copied(stage.nodes)
        return value.rounded(rounding, end.layer, narrow=stage.rounded and not self.states)

    def _sum(self, stage: Stage) -> Sum | None:
        """The stage up to its clip, unless it starts from values that are on no grid."""
        head, nodes = stage.head, [node for node in stage.nodes if not isinstance(node.op, Clip)]
        if isinstance(head.op, Linear) and not head.op.quantized:
            top = 2 ** (self.widths.of([head]).weights - 1) - 1
            source = self._narrow(head.inputs[0], head)
            products = partial(
                Products,
                source,
                layer=head.layer,
                conv=head.op.conv,
                top=top,
                floats=self.floats[head.inputs[0]],
            )
            return Sum(head, products, nodes[1:], self._narrow)
        start, passed = (head.inputs[0], nodes) if continues_sums(head) else (head, nodes[1:])
        source = self._copied([head]) if start is head else self._values[start]
        codes = partial(Codes, source, layer=head.layer)
        return Sum(start, codes, passed, self._narrow) if source.grid else None

    def _looped(self, node: Node, scan: Scan) -> Value:
        body, bits = scan.body, self.widths.of([node]).activations
        sequence = self._narrow(node.inputs[0], node)
        samples = loops.step_samples(scan, [self.floats[x] for x in node.inputs])
        roundings = loops.state_roundings(body, samples, bits)
        entering = [Value(body.inputs[0], samples[0], sequence.grid)]
        for slot, values, rounding in zip(body.inputs[1:], samples[1:], roundings, strict=True):
            entering.append(Value(slot, values, None).rounded(rounding, node.layer, narrow=False))
        states = dict(zip(body.outputs[1:], roundings, strict=True))
        inner = Calibration(self.widths, lambda done, total: None, states)
        body = inner.quantized(body, entering, samples)
        first_states = [self._values[x] for x in node.inputs[1:]]
        value = applied(replace(scan, body=body), [sequence, *first_states], node.layer)
        return replace(value, grid=inner.grids[body.outputs[0]])

    def _narrow(self, node: Node, reader: Node) -> Value:
        """The node's value on few enough codes for its reader. If need be, the reader rounds it first."""
        value, bits = self._values[node], max(self.widths.of([node]).activations, BYTE)
        most_bits = ADDED_BITS if isinstance(reader.op, Add) else bits
        padded = isinstance(reader.op, Linear) and reader.op.conv.window.padded
        grid = value.grid
        fits = grid and (grid.narrow or grid.high - grid.low < 2**most_bits)
        features = not any(isinstance(x.op, Linear | RowScaledDense | Scan) for x in Graph((), (node,)).nodes)
        if grid and fits and (grid.zero is not None or not padded) and not (features and grid.uneven):
            return value
        if features:
            rounding = rounding_for_features(self.floats[node], bits)
        else:
            rounding = rounding_for(self.floats[node], bits, one_scale=False)
        if grid:
            alone = Sum(node, partial(Codes, value, layer=reader.layer), (), self._narrow)
            value, _ = alone.settled(rounding, self.floats)
        return value.rounded(rounding, reader.layer, narrow=True)

    def _copied(self, nodes: Sequence[Node]) -> Value:
        made: dict[Node, Value] = {}
        for node in nodes:
            made[node] = applied(node.op, [made.get(x) or self._values[x] for x in node.inputs], node.layer)
        return made[nodes[-1]]

    def _record(self, stage: Stage, value: Value, expected: Floats) -> None:
        head, end = stage.head, stage.end
        alone = stage.evaluate({x: self._values[x].data for x in stage.operands})[end]
        self.approximated |= {node.layer for node in stage.nodes}
        weight_bits = self.widths.of([head]).weights if has_float_weights(head) else None
        grid = value.grid if stage.rounded or isinstance(head.op, Scan) else None
        activation_bits = (grid.high - grid.low).bit_length() if grid else None
        added, total = noise([value.data], [alone]), noise([value.data], [expected])
        self.errors.append(LayerError(head.layer, weight_bits, activation_bits, added, total))
