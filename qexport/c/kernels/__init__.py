"""The kernels. To add one, write a Kernel and its template, and list its generator here."""

from collections.abc import Callable, Iterator

from qexport.c.cores import Core
from qexport.c.fusion import Group
from qexport.c.kernels import copy, elementwise, plain, pool, rowwise, tile
from qexport.c.kernels.base import Kernel
from qexport.ir.ops import Conv, Movement, Pool

_CONVOLUTIONS: tuple[Callable[[Group, Core], Iterator[Kernel]], ...] = (
    plain.candidates,
    tile.candidates,
)


def candidates(group: Group, core: Core) -> Iterator[Kernel]:
    """Every kernel that is proven to compute `group` on `core`."""
    if not group.computes_head:
        yield from elementwise.candidates(group, core)
    elif isinstance(group.head.op, Conv):
        for family in _CONVOLUTIONS:
            yield from family(group, core)
    elif isinstance(group.head.op, Pool):
        yield pool.Pooling(group, core)
    elif isinstance(group.head.op, Movement):
        yield copy.Copy(group, core)
    else:
        yield rowwise.Rowwise(group, core)
