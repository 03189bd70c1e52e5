"""Depthwise convolution: a few pixels of a channel at a time, each input loaded once for all its taps."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qexport.c.cores import Work
from qexport.c.kernels.base import Effort, Kernel, Read
from qexport.c.kernels.loops import LOOP, Span, spans
from qexport.c.kernels.packing import DUAL, fits_halfword
from qexport.c.kernels.runs import Runs
from qexport.c.kernels.windowed import Convolving
from qexport.c.tables import Table, compact
from qexport.ir.arrays import ceil_div

_MOST_UNROLLED_TAPS = 12


@dataclass(frozen=True, eq=False)
class Depthwise(Convolving):
    pixels: int
    channels: int
    """At a time. Two share each load, as halves of a word. The last ones step back to stay inside."""

    template = "depthwise"
    vector_growth = 1

    @property
    def label(self) -> str:
        return f"depthwise {self.pixels}x{self.channels}"

    @property
    def sources(self) -> list[Read]:
        return [self.window_read(self.conv.pad_value, DUAL.input_dtype if self.channels == 2 else None)]

    @property
    def support(self) -> set[str]:
        return {DUAL.name} if self.channels == 2 else set()

    @property
    def unrolled(self) -> bool:
        return self.window.taps <= _MOST_UNROLLED_TAPS

    @property
    def spans(self) -> list[Span]:
        return spans(self.columns, self.pixels)

    def uses(self, pixels: int) -> dict[int, list[tuple[int, int]]]:
        """For each input column under `pixels` windows, the (pixel, tap) pairs that read it."""
        found: dict[int, list[tuple[int, int]]] = {}
        for pixel, tap in np.ndindex(pixels, self.window.size[1]):
            found.setdefault(pixel * self.window.stride[1] + tap * self.window.dilation[1], []).append(
                (pixel, tap)
            )
        return dict(sorted(found.items()))

    def tables(self) -> dict[str, Table]:
        taps = self.conv.weights.reshape(self.window.taps, -1).T
        if self.channels == 1:
            return {"weights": Table(compact(taps))}
        firsts = np.minimum(np.arange(0, len(taps), 2), len(taps) - 2)
        return {
            "weights": Table((taps[firsts] & 0xFFFF | taps[firsts + 1] << 16).astype("uint32"), packed=True)
        }

    def effort(self) -> Effort:
        (rows, taps), run, code = self.window.size, Work(), Work()
        passes = ceil_div(self.x.channels, self.channels)
        for span in self.spans:
            pixels = span.pixels
            loads, macs = len(self.uses(pixels)) + taps + 1, pixels * taps * self.channels
            moves = 1 + self.core.narrow * (loads + macs)
            row = Work(simple=moves, loads=loads, macs=macs, loops=not self.unrolled)
            finish = (
                (self.epilogue.work + Work(simple=1)) * (pixels * self.channels)
                + Work(simple=2, loads=2)
                + LOOP
            )
            run += (row * rows + finish) * span.turns
            code += row * (rows if self.unrolled else 1) + finish
        start = Work(simple=8, loads=4 + 2 * self.window.taps * self.unrolled, loops=1)
        weight_bytes = passes * self.window.taps * (4 if self.channels == 2 else self.weight_dtype.itemsize)
        stack = 4 * (self.window.taps + 4 * self.pixels * self.channels) + 32
        return Effort((run + start) * (passes * self.rows), code + start * 2, weight_bytes, stack)


def candidates(runs: Runs) -> Iterator[Kernel]:
    layer, core = runs.layer, runs.layer.core
    if not layer.is_depthwise or layer.wide:
        return
    paired = core.dsp and layer.x.channels > 1 and fits_halfword(layer.input_range, layer.weight_range)
    for channels in (1, 2)[: 1 + paired]:
        # The weights of a row, an input, a product and three pointers also want registers.
        most = (core.registers - min(layer.window.size[1], 5) - 3 - core.mac_instructions) // channels
        for pixels in range(1, min(most, layer.columns, 8) + 1):
            yield Depthwise(layer.group, core, pixels, channels)
