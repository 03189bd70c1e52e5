"""Keras-MML's prefix code for ternary weights."""

import numpy as np

from qexport.ir.arrays import Array
from qexport.reader.limits import check_limit

_HEADER_VALUES = (0, 1, -1)


def decode_ternary(encoded: bytes, count: int) -> Array:
    """The symbols 0, 10 and 11 are ranks. The first two say which values are the commonest."""
    check_limit("weights", max(count, 4 * len(encoded)))
    bits = np.unpackbits(np.frombuffer(encoded, np.uint8))
    # A zero ends a symbol, so a bit starts one if an even number of ones comes straight before it.
    positions = np.arange(len(bits), dtype=np.int32)
    run_starts = np.maximum.accumulate(np.where(np.roll(bits, 1) == 0, positions, 0))
    starts = (positions - run_starts) & 1 == 0
    starts[-1:] &= bits[-1:] == 0  # A last 1 is half a symbol.
    ranks = (bits + (bits & np.roll(bits, -1)))[starts]
    if not 0 < count <= len(ranks) - 2 or ranks[0] == ranks[1]:
        raise ValueError(f"an encoded kernel does not hold {count} weights")
    first, second = (_HEADER_VALUES[rank] for rank in ranks[:2])
    return np.array([first, second, -first - second], np.int8)[ranks[2 : count + 2]]
