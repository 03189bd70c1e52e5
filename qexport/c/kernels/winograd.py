"""Exact Winograd convolution, around the packed multiply tile.

Everything wraps modulo 2**32. The transforms' scale is removed at the end: its odd part
by the modular inverse, and the rest by a shift.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from qexport.c.cores import Work
from qexport.c.kernels.base import Effort, Kernel, Read
from qexport.c.kernels.packing import DUAL, SCALAR, packings
from qexport.c.kernels.products import LOOP, Block, Products, best_blocks
from qexport.c.kernels.runs import Cut, Runs
from qexport.c.kernels.winograd_algorithms import ONE_TAP, THREE_TAPS, Algorithm

_FEWEST_CHANNELS = 4


@dataclass(frozen=True)
class Tiling:
    down: Algorithm
    across: Algorithm
    lanes: int
    """Tiles side by side in the halves of a word."""

    @property
    def points(self) -> int:
        return self.down.points * self.across.points

    @property
    def shift(self) -> int:
        scale = self.down.scale * self.across.scale
        return (scale & -scale).bit_length() - 1

    @property
    def inverse(self) -> int:
        return pow(self.down.scale * self.across.scale >> self.shift, -1, 1 << 32)


@dataclass(frozen=True, eq=False)
class Winograd(Products):
    """A block's pixels are words of tiles. A tile that would pass the row's end steps back."""

    tiling: Tiling

    template = "winograd"

    @property
    def label(self) -> str:
        down, across, lanes = self.tiling.down.outputs, self.tiling.across.outputs, self.tiling.lanes
        return f"{'2-lane ' * (lanes > 1)}Winograd {down}x{across}, {self.packing.label}"

    @property
    def band(self) -> int:
        return self.tiling.down.outputs

    @property
    def sources(self) -> list[Read]:
        return [self.window_read(self.conv.pad_value, None)]

    @property
    def flushes(self) -> int:
        return self.pieces

    @property
    def excess(self) -> int:
        return -self.group.head.min if self.tiling.lanes > 1 else 0

    @property
    def seeds(self) -> int:
        """Makes both lanes unsigned. It is added to the point 1, which every output counts once."""
        return self.excess * self.tiling.down.scale * self.tiling.across.scale * 0x10001 % 2**32

    @property
    def batch_columns(self) -> int:
        return self.block.pixels * self.tiling.lanes * self.tiling.across.outputs

    @property
    def row_words(self) -> int:
        return -(-self.columns // (self.tiling.lanes * self.tiling.across.outputs))

    @property
    def batches(self) -> list[tuple[Block, int]]:
        """The block for most of a row and that for its rest, each with how often it runs."""
        whole, rest = divmod(self.row_words, self.block.pixels)
        return [(self.block, whole)] + [(replace(self.block, pixels=rest), 1)] * bool(rest)

    @property
    def transformed_bytes(self) -> int:
        return (
            self.tiling.points
            * self.block.pixels
            * self.piece_length
            * (2 if self.packing.unit is DUAL else 4)
        )

    @property
    def scratch_bytes(self) -> int:
        return self.transformed_bytes + 4 * self.tiling.points * self.block.pixels * self.block.outputs

    def effort(self) -> Effort:
        tiling, biased = self.tiling, bool(self.packing.bias)
        down, across, points, lanes = tiling.down, tiling.across, tiling.points, tiling.lanes
        values = down.outputs * across.outputs
        spills = Work(loads=2 * max(points + 6 - self.core.registers, 0)) + Work(
            simple=2.5 * points * self.core.narrow
        )
        before = spills + Work(
            simple=down.before.operations * across.points
            + across.before.operations * down.points
            + 2 * points * (lanes - 1),
            loads=points * (lanes + 1),
        )
        after = spills * 0.5 + Work(
            simple=down.after.operations * across.points
            + across.after.operations * down.outputs
            + values * (1 + 2 * lanes),
            loads=points,
        )
        after += self.epilogue.work * (values * lanes)
        total = Work(loads=1, simple=1, loops=0.25) * (self.cut.steps * points * biased)
        word = (
            (before + LOOP) * self.x.channels
            + total
            + ((after + LOOP) * self.block_outputs + LOOP * 4) * self.blocks
        )
        run, code = (word + LOOP * 4) * self.row_words, before + after + LOOP * (15 + 6 * biased)
        for block, batches in self.batches:
            store = Work(simple=block.accumulators + 3, loads=block.accumulators, loops=1)
            call = Work(simple=4, loads=2 * min(block.accumulators, 12), loops=1)
            run += ((self.piece_work(block) + store) * points + call) * (self.blocks * batches)
            code += block.step_work * self.printed_steps + store + call
        run *= len(self.calls)
        stacked_words = points * (1 + self.core.dsp + 2 * self.core.narrow + self.block.pixels * biased)
        return Effort(run, code, self.weight_bytes, stack_bytes=4 * stacked_words + 96)


def candidates(direct: Runs) -> Iterator[Kernel]:
    layer, window, head = direct.layer, direct.layer.window, direct.layer.group.head
    simple = window.stride == window.dilation == (1, 1) and layer.conv.groups == 1 and not layer.wide
    if not simple or window.size not in ((3, 3), (1, 3)) or layer.core.helium:
        return
    if min(layer.x.channels, layer.filters) < _FEWEST_CHANNELS:
        return
    for down, across in product(THREE_TAPS if window.size[0] == 3 else [ONE_TAP], THREE_TAPS):
        if down.outputs > min(layer.group.rows, across.outputs) or across.outputs > layer.columns:
            continue
        weights = np.einsum("ai,ijcf->ajcf", down.weights, layer.conv.weights)
        weights = np.einsum("bj,ajcf->abcf", across.weights, weights)
        runs = Runs(layer, weights.reshape(-1, *weights.shape[2:]))
        growth = np.prod([abs(a.before.matrix(a.points)).sum(axis=1).max() for a in (down, across)])
        reach = int(growth) * max(map(abs, layer.input_range))
        for packing in packings(layer.core, (-reach, reach), (int(weights.min()), int(weights.max())), False):
            for lanes in (2, 1) if packing.unit is SCALAR else (1,):
                tiling = Tiling(down, across, lanes)
                span = head.max - head.min if lanes > 1 else 2 * max(head.max, -head.min)
                if packing.outputs > 1 or span << tiling.shift >= 1 << 32 // lanes:
                    continue
                cut = Cut(1, -(-runs.length // packing.unit.depth))
                words = -(-layer.columns // (across.outputs * lanes))
                for block in best_blocks(layer, packing, words, cut.steps):
                    for unroll in block.unrolls(cut.steps)[cut.steps > 1 :]:
                        yield Winograd(layer.group, layer.core, runs, cut, block, unroll, tiling)
                break
