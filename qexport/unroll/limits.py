"""What cannot be unrolled, found before any work is done."""

import numpy as np

from qexport.errors import QexportError, UnsupportedError
from qexport.ir import ops
from qexport.ir.graph import Tensor
from qexport.ir.program import Program
from qexport.unroll.arithmetic import LARGEST_TABLE

MOST_BIT_OPERATIONS = 200_000
"""Each costs about 0.7 LUTs."""

_FOLD = "Build a folded design instead: leave out --hls-cycles, or give it more than 1."
_UNROLLABLE = (
    ops.Input, ops.Constant, ops.Movement, ops.Conv, ops.Pool, ops.Add, ops.Maximum, ops.Rescale, ops.Steps,
)  # fmt: skip


def check(program: Program) -> None:
    nodes = program.graph.nodes
    size = sum(map(_bit_operations, nodes))
    if size > MOST_BIT_OPERATIONS:
        raise QexportError(
            f"the model is too large to unroll: it needs about {size:,} one-bit additions, most of them in "
            f"layer {max(nodes, key=_bit_operations).layer!r}, and the limit is {MOST_BIT_OPERATIONS:,}. {_FOLD}"
        )
    for node in nodes:
        kind = type(node.op).__name__
        if isinstance(node.op, ops.Probability):
            raise UnsupportedError(node.layer, "unrolled operation", kind, "End before it with --logits.")
        if not isinstance(node.op, _UNROLLABLE):
            raise UnsupportedError(node.layer, "unrolled operation", kind, _FOLD)
        if isinstance(node.op, ops.Steps) and (levels := node.op.levels.shape[1]) > LARGEST_TABLE:
            raise UnsupportedError(node.layer, "unrolled activation levels", levels, _FOLD)


def _bit_operations(node: Tensor) -> int:
    bits = max((source.bits for source in node.inputs), default=0)
    match node.op:
        case ops.Conv(weights=weights):
            # Zeros make no hardware, but reading them takes time.
            per_pixel = int(np.count_nonzero(weights)) * bits + weights.size // 16
            return node.size // node.channels * per_pixel
        case ops.Pool(window=window):
            return node.size * window.taps * bits
        case ops.Steps(levels=levels):
            steps = levels.shape[1] - 1
            return node.size * (steps.bit_length() * bits + steps * (bits + node.bits) // 64)
        case ops.Input() | ops.Constant() | ops.Movement():
            return node.size // 4
    return node.size * bits
