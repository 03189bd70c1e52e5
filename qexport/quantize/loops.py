"""Recurrent layers. Their states are rounded, and then one step is quantized like any other graph."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qexport.ir.arrays import Floats
from qexport.ir.graph import Graph, Node
from qexport.ir.ops import Concat, Scan
from qexport.quantize.ranges import rounding_for
from qexport.quantize.samples import thinned
from qexport.quantize.value import evaluated
from qexport.real.functions import Round

INNER_BITS = 12
"""Errors come round again at each step, so what no weights multiply keeps at least this many bits."""


def step_samples(scan: Scan, operands: Sequence[Floats]) -> list[Floats]:
    """The body's inputs in the float model, with each step of each sample as a sample."""
    body = scan.body
    inputs = Node(Concat(0), body.inputs, "")
    recorder = replace(scan, body=Graph(body.inputs, (inputs, *body.outputs[1:])), sequences=True)
    steps = evaluated(recorder, operands).reshape(-1, inputs.size)
    return thinned(body, np.split(steps, np.cumsum([x.size for x in body.inputs[:-1]]), axis=1))


def with_rounded_states(body: Graph[Node], samples: Sequence[Floats], bits: int) -> Graph[Node]:
    """Each state is rounded alike where it enters a step and where it is made. Weights multiply the first."""
    _, *made = body.evaluate(samples)
    roundings: dict[Node, Round] = {}
    for index, (slot, state) in enumerate(zip(body.inputs[1:], body.outputs[1:], strict=True)):
        width = max(bits, INNER_BITS) if index else bits
        seen = np.concatenate([samples[1 + index], made[index]])
        roundings[slot] = roundings[state] = rounding_for(seen, width, one_scale=True)

    def rounded(old: Node, new: Node) -> Node:
        return Node(roundings[old], (new,), old.layer) if old in roundings else new

    copies = {slot: rounded(slot, slot) for slot in body.inputs}
    for node in body.nodes[len(body.inputs) :]:
        copies[node] = rounded(node, replace(node, inputs=tuple(copies[x] for x in node.inputs)))
    return Graph(body.inputs, tuple(copies[node] for node in body.outputs))
