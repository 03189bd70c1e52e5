"""Max and sum pooling."""

from dataclasses import dataclass

from qexport.c.cores import Work
from qexport.c.kernels.base import Effort, Read
from qexport.c.kernels.windowed import Windowed
from qexport.ir.ops import MaxPool

_MOST_UNROLLED_TAPS = 9


@dataclass(frozen=True, eq=False)
class Pooling(Windowed):
    template = "pool"

    @property
    def maximum(self) -> bool:
        return isinstance(self.group.head.op, MaxPool)

    @property
    def label(self) -> str:
        return "max pool" if self.maximum else "sum pool"

    @property
    def unrolled(self) -> bool:
        return self.window.taps <= _MOST_UNROLLED_TAPS

    @property
    def sources(self) -> list[Read]:
        return [self.window_read(self.x.min if self.maximum else 0, dtype=None)]

    def effort(self) -> Effort:
        tap = Work(loads=1, simple=3 if self.maximum else 1, loops=not self.unrolled)
        value = self.epilogue.work + Work(simple=1 + self.window.size[0], loops=1)
        code = tap * (self.window.taps if self.unrolled else 3) + value + Work(simple=6, loops=1)
        return Effort((tap * self.window.taps + value) * self.group.head.size, code)
