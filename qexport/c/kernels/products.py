"""What the packed multiply kernels share: blocks of accumulators, and weights in the order of use."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qexport.c.cores import Core, Work
from qexport.c.kernels.packing import DUAL, SCALAR, Packing
from qexport.c.kernels.runs import Cut, Runs
from qexport.c.kernels.windowed import Convolving, Layer
from qexport.c.tables import Table

LOOP = Work(simple=1, loops=1)
_MOST_PIXELS = 8
_BLOCK_CYCLES = 16
"""Roughly what starting and leaving a block takes."""


@dataclass(frozen=True)
class Block:
    """The accumulators that are in registers at one time: `pixels` by `words` of weights."""

    layer: Layer
    packing: Packing
    pixels: int
    words: int

    @property
    def core(self) -> Core:
        return self.layer.core

    @property
    def outputs(self) -> int:
        return self.words * self.packing.outputs

    @property
    def operands(self) -> int:
        return self.words * self.packing.operands

    @property
    def accumulators(self) -> int:
        return self.pixels * self.operands

    @property
    def holds_inputs(self) -> bool:
        """A step loads all its inputs first and streams the weights past them, or else the reverse."""
        return self.pixels <= self.operands

    @property
    def words_per_load(self) -> int:
        """With the DSP extension, two loads in a row take less time than two apart."""
        return 2 if self.packing.unit is DUAL and self.pixels == 1 else 1

    @property
    def steps_in_reach(self) -> int:
        """How many steps' weights lie within a load's immediate offset."""
        words = 32 if self.core.narrow else 8 if self.packing.word_length > 1 else 255
        return max(words // self.words, 1)

    @cached_property
    def step_work(self) -> Work:
        mac = Work(macs=1)
        if self.packing.style == "split":
            mac = Work(macs=2, simple=2 / self.operands + self.core.narrow)
        elif self.layer.wide:
            mac = Work(macs=1, simple=4) if self.layer.short_products else Work(wide=1)
        work = self.packing.word_work * self.words + Work(loads=self.pixels) + mac * self.accumulators
        if self.core.narrow:
            # Copies keep what a multiply or a mask would overwrite, and far or signed loads need an index.
            copies = self.accumulators - max(self.pixels, self.operands) + self.operands - self.words
            work += Work(simple=copies + self.pixels - 1 + self.words * self.packing.dtype.startswith("int"))
        return work

    @property
    def spills_anyway(self) -> bool:
        """On Thumb-1, GCC gives every 64-bit value of a loop its own place on the stack."""
        return self.core.narrow and self.layer.wide and self.packing.style != "split"

    @property
    def peels(self) -> bool:
        return self.core.mac_instructions > 1 and self.packing.lanes == 1 and not self.packing.bias

    def fits(self, pointers: int) -> bool:
        """Whether it needs no spills, with that many registers set aside for the loop."""
        if self.packing.unit.name == "vector":
            # Only even registers can accumulate.
            return self.accumulators <= 6 + 2 * (self.pixels == 1 < self.packing.operands)
        if self.spills_anyway:
            return self.accumulators == 1
        held = min(self.pixels, self.operands)
        product = self.packing.unit is SCALAR and self.core.mac_instructions > 1 and held > 1
        temporaries = 1 + product + 2 * (self.packing.style == "masked")
        # Thumb-1 keeps the loop's bookkeeping in the high register that the sums leave, and on the stack.
        others = held + temporaries + (2 if self.core.narrow else pointers)
        return self.accumulators * (1 + self.layer.wide) + others <= self.core.registers

    @property
    def longest_unroll(self) -> int:
        return 2 if self.spills_anyway else max(128 // self.accumulators, 2)

    def unrolls(self, steps: int) -> list[int]:
        """Steps per turn of a loop, from one for size up to about a hundred multiply-adds for speed."""
        most = self.longest_unroll
        even = steps // -(-steps // most)
        # A first step outside the loop can set the accumulators, and need not add to zeros.
        peeled = [n for n in range(2, most + 1) if steps % n in (1, 2) and steps > 2 * n and self.peels]
        return sorted({1, max(even // 4, 1), even, *peeled[:1], *peeled[-1:]})


def largest_divisor(number: int, most: int) -> int:
    return max(n for n in range(1, most + 1) if number % n == 0)


def widest_blocks(layer: Layer, packing: Packing, pixels: int, pointers: int = 3) -> list[Block]:
    """The widest blocks that fit the registers: one evened out over the outputs, and one that wastes none."""
    needed, most = -(-layer.filters // packing.outputs), 0
    while most < needed and Block(layer, packing, pixels, most + 1).fits(pointers):
        most += 1
    if not most:
        return []
    even, exact = -(-needed // -(-needed // most)), largest_divisor(needed, most)
    return [Block(layer, packing, pixels, words) for words in sorted({even, exact})]


def best_blocks(layer: Layer, packing: Packing, row: int, steps: int) -> list[Block]:
    """The shapes worth costing in full for a row of that many pixels: each beats those with fewer pixels."""

    def row_cycles(block: Block) -> float:
        parts = [
            (block, row // block.pixels),
            (replace(block, pixels=row % block.pixels or 1), row % block.pixels > 0),
        ]
        one_pass = sum((layer.core.cycles(part.step_work) * steps + _BLOCK_CYCLES) * n for part, n in parts)
        return one_pass * -(-layer.filters // block.outputs)

    best: list[Block] = []
    record = math.inf
    for pixels in range(1, min(row, _MOST_PIXELS) + 1):
        for cycles, _, block in sorted(
            (row_cycles(b), b.words, b) for b in widest_blocks(layer, packing, pixels)
        )[:1]:
            if cycles < record:
                best.append(block)
                record = cycles
    return best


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
        per_output = (self.packing.lanes > 1 or self.packing.style == "nested") * (
            1 if self.core.dsp else 1.5
        )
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
