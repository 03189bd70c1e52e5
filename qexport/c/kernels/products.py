"""What the packed multiply kernels share: sums that are cut into pieces so that their lanes fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qexport.c.cores import Core, Work
from qexport.c.kernels.packing import DUAL, SCALAR, Packing
from qexport.c.kernels.windowed import Convolving
from qexport.c.tables import Table
from qexport.ir.arrays import Ints

_SHORTEST_PIECE = 6


@dataclass(frozen=True)
class Cut:
    """Each run of adjacent inputs is `parts` pieces of `steps` multiply steps."""

    parts: int
    steps: int
    flushes: bool
    """Lanes are emptied after each piece, not only at the end."""
    seed: int


class Runs:
    """A Conv's weights as (runs, length, outputs), where a run's inputs are adjacent in memory."""

    def __init__(self, kernel: Convolving) -> None:
        conv = kernel.conv
        rows, columns, depth, outputs = conv.weights.shape
        joined = conv.groups == 1 and conv.window.dilation[1] == 1
        self.per_row = 1 if joined else columns
        self.count, self.length = rows * self.per_row, columns * depth // self.per_row
        self.weights = conv.weights.reshape(self.count, self.length, outputs)
        self._kernel = kernel

    @cached_property
    def _running_bounds(self) -> tuple[Ints, Ints]:
        """The least and the most that a run's first k products can add to a sum."""
        low, high = self._kernel.input_range
        products = self.weights * min(low, 0), self.weights * max(high, 0)
        first, second = (
            np.pad(f(*products).cumsum(axis=1), [(0, 0), (1, 0), (0, 0)]) for f in (np.minimum, np.maximum)
        )
        return first, second

    def cut(self, packing: Packing) -> Cut | None:
        """The fewest pieces whose sums provably fit the packing's lanes."""
        depth, head = packing.unit.depth, self._kernel.group.head
        steps = -(-self.length // depth)
        if (seed := packing.seed(head.min, head.max)) is not None:
            return Cut(1, steps, False, seed)
        parts = 1
        while True:
            piece_steps = -(-steps // parts)
            edges = np.minimum(np.arange(0, steps + piece_steps, piece_steps) * depth, self.length)
            lows, highs = (np.diff(bound[:, edges], axis=1) for bound in self._running_bounds)
            if (seed := packing.seed(int(lows.min()), int(highs.max()))) is not None:
                return Cut(len(edges) - 1, piece_steps, True, seed)
            if piece_steps <= _SHORTEST_PIECE:
                return None
            parts += 1 + parts // 6


@dataclass(frozen=True)
class Block:
    """The accumulators that are in registers at one time: `pixels` by `words` of weights."""

    packing: Packing
    pixels: int
    words: int

    @property
    def outputs(self) -> int:
        return self.words * self.packing.outputs

    @property
    def accumulators(self) -> int:
        return self.pixels * self.words * self.packing.operands

    @property
    def holds_inputs(self) -> bool:
        """A step loads all its inputs first and streams the weights past them, or else the reverse."""
        return self.pixels <= self.words * self.packing.operands

    def steps_in_reach(self, core: Core) -> int:
        """How many steps' weights lie within a load's immediate offset."""
        reach = 32 * self.packing.word_bytes if core.narrow else 124 if self.packing.word_length > 1 else 1020
        return max(reach // (self.words * self.packing.word_bytes), 1)

    def step_work(self, core: Core, wide: bool = False) -> Work:
        macs = Work(wide=self.accumulators) if wide else Work(macs=self.accumulators)
        work = self.packing.word_work * self.words + Work(loads=self.pixels) + macs
        if core.narrow:
            # Copies keep operands that the multiplies would overwrite.
            copies = self.accumulators - max(self.pixels, self.words * self.packing.operands)
            masks = self.words * (self.packing.operands - 1)
            work += Work(simple=copies + masks + self.words * (np.dtype(self.packing.dtype).kind == "i"))
        return work

    def fits(self, core: Core, wide: bool = False, reserved: int = 3) -> bool:
        """Whether it needs no spills, with `reserved` registers for pointers and the loop."""
        packing = self.packing
        if packing.unit.name == "vector":
            # Only even registers can accumulate.
            return self.accumulators <= 6 + (self.pixels == 1)
        held = min(self.pixels, self.words * packing.operands) + 1
        temporaries = (packing.style == "masked") * 2 + (
            packing.unit is SCALAR and core.mac_instructions > 1 and held > 2
        )
        return self.accumulators * (1 + wide) + held + temporaries + reserved <= core.registers


@dataclass(frozen=True, eq=False)
class Products(Convolving):
    """Outputs are made a block at a time. The last block steps back to stay inside its group."""

    runs: Runs
    cut: Cut
    block: Block

    @property
    def packing(self) -> Packing:
        return self.block.packing

    @property
    def blocks(self) -> int:
        return -(-self.filters // self.block.outputs)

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
    def overread(self) -> int:
        return self.cut.parts * self.cut.steps * self.packing.unit.depth - self.runs.length

    @property
    def support(self) -> set[str]:
        return {self.packing.unit.name} - {SCALAR.name}

    @property
    def weight_bytes(self) -> int:
        words = self.conv.groups * self.blocks * self.pieces * self.cut.steps * self.block.words
        return words * self.packing.word_bytes

    @property
    def extraction_work(self) -> Work:
        """Starting one pixel's accumulators, and taking its sums out of them."""
        starts = self.block.words * self.packing.operands
        work = Work(
            simple=starts
            + self.block_outputs * (self.packing.outputs > 1) * (1 if self.packing.unit is DUAL else 1.5)
        )
        return work + Work(loads=2, simple=1) * (self.block_outputs * self.cut.flushes)

    def tables(self) -> dict[str, Table]:
        """Words in the order of use: by group, block, run, step and word."""
        packing, width = self.packing, self.block.outputs
        grouped = self.runs.weights.reshape(self.runs.count, self.runs.length, self.conv.groups, -1)
        padded = np.pad(grouped, [(0, 0), (0, self.overread), (0, 0), (0, width - self.block_outputs)])
        firsts = np.minimum(np.arange(self.blocks) * width, self.filters - self.block_outputs)
        blocked = padded[..., firsts[:, None] + np.arange(width)]
        shape = (-1, packing.unit.depth, self.conv.groups * self.blocks, self.block.words, packing.outputs)
        words = packing.encode(blocked.reshape(shape).transpose(2, 0, 3, 1, 4))
        return {"weights": Table(words, packed=packing.outputs > 1 or packing.unit is DUAL)}


def widest_blocks(
    packing: Packing, pixels: int, filters: int, fits: Callable[[Block], bool]
) -> Iterator[Block]:
    """The widest block that fits, evened out over the filters; and the narrowest, for its small code."""
    needed = -(-filters // packing.outputs)
    most = next((words for words in range(min(needed, 24), 0, -1) if fits(Block(packing, pixels, words))), 0)
    if most:
        even = -(-needed // -(-needed // most))
        exact = next(words for words in range(most, 0, -1) if needed % words == 0)
        yield from (
            Block(packing, pixels, words) for words in sorted({even, exact, 1 if pixels == 1 else even})
        )
