"""Layers that combine several tensors."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from qexport.importer.layer import Importer, Layer
from qexport.ir.graph import Node
from qexport.ir.ops import Add, Concat, Maximum, Multiply


def _aligned(layer: Layer, nodes: Sequence[Node]) -> list[Node]:
    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    return [layer.broadcast(node, shape) for node in nodes]


def add(layer: Layer, nodes: Sequence[Node], signs: Sequence[float] | None = None) -> Node:
    nodes = _aligned(layer, nodes)
    if len(nodes) == 1:
        return nodes[0]
    return layer.emit(Add(np.outer(signs or np.ones(len(nodes)), np.ones(nodes[0].channels))), *nodes)


def subtract(layer: Layer, nodes: Sequence[Node]) -> Node:
    left, right = nodes
    return add(layer, [left, right], [1, -1])


def multiply(layer: Layer, nodes: Sequence[Node]) -> Node:
    return reduce(lambda left, right: layer.emit(Multiply(), left, right), _aligned(layer, nodes))


def maximum(layer: Layer, nodes: Sequence[Node]) -> Node:
    return reduce(lambda left, right: layer.emit(Maximum(), left, right), _aligned(layer, nodes))


def minimum(layer: Layer, nodes: Sequence[Node]) -> Node:
    return layer.affine(maximum(layer, [layer.affine(node, -1.0) for node in nodes]), -1.0)


def average(layer: Layer, nodes: Sequence[Node]) -> Node:
    return layer.affine(add(layer, nodes), 1 / len(nodes))


def concatenate(layer: Layer, nodes: Sequence[Node]) -> Node:
    (axis,) = layer.options.axes("axis", len(nodes[0].shape))
    return layer.emit(Concat(axis), *nodes)


def _merge(combine: Callable[[Layer, Sequence[Node]], Node]) -> Importer:
    return lambda layer: combine(layer, layer.inputs)


LAYERS: dict[str, Importer] = {
    "Add": _merge(add),
    "Subtract": _merge(subtract),
    "Multiply": _merge(multiply),
    "Average": _merge(average),
    "Maximum": _merge(maximum),
    "Minimum": _merge(minimum),
    "Concatenate": _merge(concatenate),
}
