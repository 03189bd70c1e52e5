"""Cuts a graph into groups. Each becomes one C function, and only its result reaches memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from qexport.c.epilogue import ELEMENTWISE, Epilogue, plan_epilogue
from qexport.ir.graph import Graph, Tensor
from qexport.ir.ops import Constant, Conv, Input, Pool, Reshape
from qexport.ir.window import as_image


@dataclass(frozen=True, eq=False)
class Group:
    """An op, then elementwise ops that are applied to each value before it is stored."""

    head: Tensor
    chain: tuple[Tensor, ...] = ()
    computes_head: bool = True
    """If not, the head is read from memory and the group is only its chain."""
    zero_share: float | None = None
    """How many of the head's inputs were zero on calibration samples."""
    _epilogues: dict[int, Epilogue] = field(default_factory=dict, init=False)

    @property
    def result(self) -> Tensor:
        return (self.head, *self.chain)[-1]

    @cached_property
    def rows(self) -> int:
        return as_image(self.head.shape)[0]

    @property
    def layers(self) -> list[str]:
        nodes = (self.head, *self.chain) if self.computes_head or not self.chain else self.chain
        return list(dict.fromkeys(node.layer for node in nodes))

    def epilogue(self, excess: int) -> Epilogue:
        """For a kernel that hands over the head's values plus `excess`."""
        if excess not in self._epilogues:
            self._epilogues[excess] = plan_epilogue(self.head, self.chain, excess)
        return self._epilogues[excess]


def stored(tensor: Tensor) -> Tensor:
    """The tensor whose memory this one shares."""
    while isinstance(tensor.op, Reshape):
        (tensor,) = tensor.inputs
    return tensor


def fuse(graph: Graph[Tensor], zero_shares: Mapping[str, float]) -> list[Group]:
    """Groups in an order that has producers first."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    groups: dict[Tensor, Group] = {}
    for node in graph.nodes:
        if isinstance(node.op, Input | Constant | Reshape):
            continue
        if not isinstance(node.op, ELEMENTWISE):
            groups[node] = Group(node, zero_share=zero_shares.get(node.layer))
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
