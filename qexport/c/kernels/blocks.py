"""Blocks of accumulators that fit a core's registers."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

from qexport.c.cores import Core, Work
from qexport.c.kernels.loops import largest_divisor, spans
from qexport.c.kernels.packing import DUAL, SCALAR, Packing
from qexport.c.kernels.windowed import Layer
from qexport.ir.arrays import ceil_div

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
        """Its accumulators start at zero, so a first step outside the loop can skip its additions."""
        return self.core.mac_instructions > 1 and self.packing.lanes == 1 and not self.packing.bias

    def resized(self, pixels: int) -> "Block":
        return self if pixels == self.pixels else replace(self, pixels=pixels)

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
        even = steps // ceil_div(steps, most)
        peeled = [n for n in range(2, most + 1) if steps % n in (1, 2) and steps > 2 * n and self.peels]
        return sorted({1, max(even // 4, 1), even, *peeled[:1], *peeled[-1:]})


def widest_blocks(layer: Layer, packing: Packing, pixels: int, pointers: int = 3) -> list[Block]:
    """The widest blocks that fit the registers: one evened out over the outputs, and one that wastes none."""
    needed, most = ceil_div(layer.filters, packing.outputs), 0
    while most < needed and Block(layer, packing, pixels, most + 1).fits(pointers):
        most += 1
    if not most:
        return []
    even, exact = ceil_div(needed, ceil_div(needed, most)), largest_divisor(needed, most)
    return [Block(layer, packing, pixels, words) for words in sorted({even, exact})]


def best_blocks(layer: Layer, packing: Packing, row: int, steps: int) -> list[Block]:
    """The shapes worth costing in full for a row of that many pixels: each beats those with fewer pixels."""

    @cache
    def row_cycles(block: Block) -> float:
        one_pass = sum(
            (layer.core.cycles(block.resized(span.pixels).step_work) * steps + _BLOCK_CYCLES) * span.turns
            for span in spans(row, block.pixels)
        )
        return one_pass * ceil_div(layer.filters, block.outputs)

    best: list[Block] = []
    for pixels in range(1, min(row, _MOST_PIXELS) + 1):
        block = min(widest_blocks(layer, packing, pixels), key=row_cycles, default=None)
        if block and (not best or row_cycles(block) < row_cycles(best[-1])):
            best.append(block)
    return best
