"""Taking part of a model."""

from dataclasses import replace

from qexport.ir.graph import Graph, Node
from qexport.ir.ops import Reshape, View
from qexport.real.functions import Curve
from qexport.real.model import RealModel
from qexport.real.ops import RealSoftmax


def is_probability(node: Node) -> bool:
    return isinstance(node.op, RealSoftmax) or (isinstance(node.op, Curve) and node.op.name == "sigmoid")


def without_probabilities(model: RealModel) -> RealModel:
    """Each output before its final softmax or sigmoid, if it has one."""
    return _restricted(model, Graph(model.graph.inputs, tuple(map(_logits, model.graph.outputs))))


def _logits(output: Node) -> Node:
    moves, node = [], output
    while isinstance(node.op, Reshape | View):
        moves.append(node)
        node = node.inputs[0]
    if not is_probability(node):
        return output
    node = node.inputs[0]
    for move in reversed(moves):
        node = replace(move, inputs=(node,))
    return node


def _restricted(model: RealModel, graph: Graph[Node]) -> RealModel:
    dropped = {node.layer for node in model.graph.nodes} - {node.layer for node in graph.nodes}
    kinds = {name: kind for name, kind in model.kinds.items() if name not in dropped}
    return replace(model, graph=graph, kinds=kinds)
