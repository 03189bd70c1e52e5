"""Cuts a graph into groups. Each becomes one C function, and only its result reaches memory."""

from dataclasses import dataclass, replace
from functools import cached_property

from qexport.c.epilogue import ELEMENTWISE, Epilogue, plan_epilogue
from qexport.ir.graph import Graph, Tensor
from qexport.ir.ops import Constant, Conv, Input, Pool, Reshape


@dataclass(frozen=True, eq=False)
class Group:
    """An op, then elementwise ops that are applied to each value before it is stored."""

    head: Tensor
    chain: tuple[Tensor, ...] = ()
    computes_head: bool = True
    """If not, the head is read from memory and the group is only its chain."""

    @property
    def result(self) -> Tensor:
        return (self.head, *self.chain)[-1]

    @property
    def layers(self) -> list[str]:
        nodes = (self.head, *self.chain) if self.computes_head or not self.chain else self.chain
        return list(dict.fromkeys(node.layer for node in nodes))

    @cached_property
    def epilogue(self) -> Epilogue:
        return plan_epilogue(self.head, self.chain)


def stored(tensor: Tensor) -> Tensor:
    """The tensor whose memory this one shares."""
    while isinstance(tensor.op, Reshape):
        (tensor,) = tensor.inputs
    return tensor


def fuse(graph: Graph[Tensor]) -> list[Group]:
    """Groups in an order that has producers first."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    groups: dict[Tensor, Group] = {}
    for node in graph.nodes:
        if isinstance(node.op, Input | Constant | Reshape):
            continue
        if not isinstance(node.op, ELEMENTWISE):
            groups[node] = Group(node)
            continue
        hosts = [x for x in node.inputs if x in groups and graph.sole_consumer(x) and _extends(groups[x])]
        if hosts:
            host = groups.pop(max(hosts, key=position.__getitem__))
            groups[node] = replace(host, chain=(*host.chain, node))
        else:
            groups[node] = Group(node.inputs[0], (node,), computes_head=False)
    return list(groups.values())


def _extends(group: Group) -> bool:
    return not group.computes_head or isinstance(group.head.op, Conv | Pool)
