"""The packed multiply tile: any convolution or dense layer, a few pixels by a few outputs at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

from qexport.c.cores import Core, Work
from qexport.c.fusion import Group
from qexport.c.kernels.base import Effort, Kernel, Read
from qexport.c.kernels.packing import packings
from qexport.c.kernels.plain import Plain
from qexport.c.kernels.products import Block, Products, Runs, widest_blocks

_LOOP = Work(simple=2, loops=1)


@dataclass(frozen=True, eq=False)
class Tile(Products):
    unroll: int
    """Steps per turn of the inner loop."""

    template = "tile"

    @property
    def label(self) -> str:
        return f"tile {self.block.pixels}x{self.block_outputs}, {self.packing.label}"

    @property
    def sources(self) -> list[Read]:
        return [self.window_read(self.conv.pad_value, self.packing.unit.input_dtype, self.overread)]

    @property
    def flat(self) -> bool:
        """All pieces are short enough to be printed one after another."""
        return self.pieces * self.cut.steps <= self.unroll

    @property
    def spans(self) -> list[tuple[Block, int, int]]:
        """The block for most of a row and that for its last pixels, each with its first and end column."""
        rest = self.columns % self.block.pixels
        last = Block(self.packing, rest, self.block.words), self.columns - rest, self.columns
        return [(self.block, 0, self.columns - rest)] + [last] * bool(rest)

    def effort(self) -> Effort:
        steps, run, code = self.cut.steps, Work(), Work()
        turns, rest = divmod(steps, self.unroll) if steps >= 2 * self.unroll else (0, steps)
        printed = self.pieces * steps if self.flat else rest + self.unroll * bool(turns)
        piece = Work(loads=1, simple=1) if self.flat else Work(loads=2, simple=3, loops=1) + _LOOP * turns
        for block, first, end in self.spans:
            step, extraction = block.step_work(self.core, self.wide), self.extraction_work * block.pixels
            finish = self.group.epilogue.work * (block.pixels * self.block_outputs)
            finish += Work(simple=6, loads=5, loops=1)
            one_block = (step * steps + piece) * self.pieces + extraction * self.flushes + finish
            total = Work(loads=block.pixels, simple=block.pixels + 1, loops=0.5) * bool(self.packing.bias)
            one_group = (
                one_block * self.blocks + total * (self.pieces * steps) + Work(simple=6, loads=4, loops=1)
            )
            run += one_group * (self.conv.groups * self.rows * (end - first) / block.pixels)
            code += step * printed + piece * (self.pieces if self.flat else 0) + extraction + finish
            code += _LOOP * 5 + (total * 2 + _LOOP * 3) * bool(self.packing.bias)
        sums = self.block.pixels * (
            self.block_outputs * (1 + self.wide) + self.flushes * bool(self.packing.bias)
        )
        return Effort(run, code, self.weight_bytes, stack_bytes=4 * sums + 64)


def candidates(group: Group, core: Core) -> Iterator[Kernel]:
    layer = Plain(group, core)
    runs = Runs(layer)
    for packing in packings(core, layer.input_range, layer.weight_range, layer.wide):
        if not (cut := runs.cut(packing)):
            continue
        for pixels in (1, 2, 3, 4, 5, 6, 8)[: layer.columns]:
            for block in widest_blocks(packing, pixels, layer.filters, lambda b: b.fits(core, layer.wide)):
                if pixels <= layer.columns:
                    for unroll in _unrolls(runs.count * cut.parts, cut.steps, block):
                        yield Tile(group, core, runs, cut, block, unroll)


def _unrolls(pieces: int, steps: int, block: Block) -> set[int]:
    """Short loops for size, and loops of about 100 multiply-adds for speed."""
    most = max(128 // block.accumulators, 2)
    if pieces * steps <= most:
        return {1, pieces * steps}
    even = steps // -(-steps // most)
    return {1, max(even // 4, 1), even}
