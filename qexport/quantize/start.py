"""A part that starts inside a model takes the port that the part before it ends in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from qexport.errors import QexportError
from qexport.ir.arrays import Ints
from qexport.ir.graph import Node
from qexport.ir.program import Port, Program
from qexport.lower import InputFormat, lower
from qexport.quantize.cut import Cut, fresh_input
from qexport.quantize.grid import Grid
from qexport.real.functions import Affine, Round
from qexport.real.model import RealModel


@dataclass(frozen=True, eq=False)
class Start:
    """A part with its inputs settled."""

    cut: Cut
    model: RealModel
    formats: list[InputFormat | None]
    head: Program | None
    """From the whole model's inputs to the entries inside it."""

    @classmethod
    def of(
        cls, cut: Cut, formats: Sequence[InputFormat | None], grids: Mapping[Node, Grid | None]
    ) -> "Start":
        """`grids` has the nodes that calibration lets a part start from, if the model is calibrated."""
        inputs = cut.whole.graph.inputs
        format_of = dict(zip(inputs, formats, strict=True))
        head, stand_ins = None, {}
        if cut.inner_entries:
            head = lower(Cut(cut.whole, inputs, cut.inner_entries).taken({}), formats)
            for entry, port, y in zip(cut.inner_entries, head.outputs, head.graph.outputs, strict=True):
                format_of[entry] = InputFormat(
                    port.dtype, port.scale, port.zero_point, y.min, y.max, "quantizer"
                )
                stand_ins[entry] = _stand_in(entry, port, grids)
        return cls(cut, cut.taken(stand_ins), [format_of[entry] for entry in cut.entries], head)

    def codes(self, whole: Sequence[Ints]) -> list[Ints]:
        """The part's input codes, given the whole model's."""
        found = dict(zip(self.cut.whole.graph.inputs, whole, strict=True))
        if self.head:
            found |= zip(self.cut.inner_entries, self.head.run(whole), strict=True)
        return [found[entry] for entry in self.cut.entries]


def _stand_in(entry: Node, port: Port, grids: Mapping[Node, Grid | None]) -> Node:
    """A new input with the entry's values. A port has one scale, so each channel is put back on its own."""
    if grids and entry not in grids:
        raise QexportError(
            f"--from: layer {entry.layer!r} hands its sums to the next layer unrounded, so no port can hold"
            " them. Start after the activation that follows."
        )
    node, grid = fresh_input(entry), grids.get(entry)
    if grid and not np.allclose(grid.step, port.scale, 1e-12, 0):
        step = np.where(grid.step == 0, 1, grid.step)
        codes = Round(1.0, grid.low, grid.high, ties="up")
        for op in (Affine(1 / step, -grid.offset / step), codes, Affine(grid.step, grid.offset)):
            node = Node(op, (node,), entry.layer)
    return node
