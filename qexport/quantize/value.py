"""A node of the quantized graph, together with what it gives on the samples."""

from dataclasses import dataclass

import numpy as np

from qexport.ir.arrays import Floats
from qexport.ir.graph import Node, Op
from qexport.quantize.grid import Grid, grid_after


@dataclass(frozen=True, eq=False)
class Value:
    node: Node
    data: Floats
    grid: Grid | None

    def then(self, op: Op, layer: str) -> "Value":
        return applied(op, [self], layer)


def applied(op: Op, inputs: list[Value], layer: str) -> Value:
    node = Node(op, tuple(value.node for value in inputs), layer)
    data = op.evaluate(*(value.data for value in inputs))
    return Value(node, data, grid_after(node, [value.grid for value in inputs]))


def channel_means(data: Floats) -> Floats:
    return np.mean(data, axis=tuple(range(data.ndim - 1)))
