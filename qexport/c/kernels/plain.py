"""The convolution that handles every case: nested loops, one multiply at a time."""

from dataclasses import dataclass

import numpy as np

from qexport.c.cores import Work
from qexport.c.kernels.base import Effort, Read
from qexport.c.kernels.windowed import Convolving
from qexport.c.tables import Table, compact


@dataclass(frozen=True, eq=False)
class Plain(Convolving):
    template = "plain"
    label = "plain"
    vector_growth = 1.5

    @property
    def sources(self) -> list[Read]:
        return [self.window_read(self.conv.pad_value, dtype=None)]

    def tables(self) -> dict[str, Table]:
        return {"weights": Table(compact(np.moveaxis(self.conv.weights, -1, 0)))}

    def effort(self) -> Effort:
        loop = Work(simple=3, loops=1)
        product = Work(loads=2, simple=1, loops=1) + (Work(wide=1) if self.wide else Work(macs=1))
        value = self.epilogue.work + loop * 2
        taps = loop * (self.window.taps > 1)
        run = product * self.macs + (value + taps * (self.window.taps + 1)) * self.group.head.size
        weight_bytes = self.conv.weights.size * self.weight_dtype.itemsize
        return Effort(run, product + value + taps * 2 + loop, weight_bytes)
