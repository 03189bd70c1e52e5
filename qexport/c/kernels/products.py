"""What the packed multiply kernels share: their inner loops, and weights in the order of use."""

from dataclasses import dataclass

import numpy as np

from qexport.c.cores import Work
from qexport.c.kernels.blocks import Block
from qexport.c.kernels.loops import LOOP
from qexport.c.kernels.packing import DUAL, SCALAR, Packing
from qexport.c.kernels.runs import Cut, Runs
from qexport.c.kernels.windowed import Convolving
from qexport.c.tables import Table
from qexport.ir.arrays import ceil_div


@dataclass(frozen=True, eq=False)
class Products(Convolving):
    """Outputs are made a block at a time. The last block steps back to stay inside its group."""

    runs: Runs
    cut: Cut
    block: Block
    unroll: int
    """Steps per turn of the inner loop."""

    vector_growth = 1

    @property
    def packing(self) -> Packing:
        return self.block.packing

    @property
    def blocks(self) -> int:
        return ceil_div(self.filters, self.block.outputs)

    @property
    def block_outputs(self) -> int:
        return min(self.block.outputs, self.filters)

    @property
    def pieces(self) -> int:
        return self.runs.count * self.cut.parts

    @property
    def flushes(self) -> int:
        return self.pieces if self.cut.flushes else 1

    @property
    def excess(self) -> int:
        return self.cut.seed * self.flushes

    @property
    def piece_length(self) -> int:
        return self.cut.steps * self.packing.unit.depth

    @property
    def overread(self) -> int:
        return self.cut.parts * self.piece_length - self.runs.length

    @property
    def turns(self) -> int:
        """Of a piece's inner loop. The steps that are left over come before it."""
        return self.cut.steps // self.unroll if self.cut.steps >= 2 * self.unroll else 0

    @property
    def printed_steps(self) -> int:
        return self.cut.steps - self.unroll * max(self.turns - 1, 0)

    def piece_work(self, block: Block) -> Work:
        """The steps of one piece."""
        peeled = block.peels and self.cut.steps > self.turns * self.unroll and self.flushes == self.pieces
        saved = Work(simple=-2 * block.accumulators * peeled)
        return block.step_work * self.cut.steps + LOOP * self.turns + saved

    @property
    def support(self) -> set[str]:
        return set() if self.packing.unit is SCALAR else {self.packing.unit.name}

    @property
    def weight_bytes(self) -> int:
        words = self.conv.groups * self.blocks * self.pieces * self.cut.steps * self.block.words
        return words * self.packing.word_bytes

    @property
    def extraction_work(self) -> Work:
        """Starting one pixel's accumulators, and taking its sums out of them."""
        shared = self.packing.lanes > 1 or self.packing.style == "nested"
        per_output = shared * (1 if self.core.dsp else 1.5)
        work = Work(simple=self.block.operands + self.block_outputs * per_output)
        return work + Work(loads=2, simple=1) * (self.block_outputs * self.cut.flushes)

    def tables(self) -> dict[str, Table]:
        """Words by group, block, run, step and word."""
        packing, width = self.packing, self.block.outputs
        grouped = self.runs.weights.reshape(self.runs.count, self.runs.length, self.conv.groups, -1)
        padded = np.pad(grouped, [(0, 0), (0, self.overread), (0, 0), (0, width - self.block_outputs)])
        firsts = np.minimum(np.arange(self.blocks) * width, self.filters - self.block_outputs)
        blocked = padded[..., firsts[:, None] + np.arange(width)]
        shape = (-1, packing.unit.depth, self.conv.groups * self.blocks, self.block.words, packing.outputs)
        words = packing.encode(blocked.reshape(shape).transpose(2, 0, 3, 1, 4))
        packed = words.dtype.kind == "u" and (packing.outputs > 1 or packing.unit is DUAL)
        return {"weights": Table(words, packed)}
