"""The known-answer test for the device.

It stores no vectors, so it costs the same little flash for any model: the device makes up its inputs
from a counter, and folds its outputs into a checksum. templates/packaging/selftest.c.j2 has the same
two functions in C.
"""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from qexport.data.generated import everyday_range
from qexport.ir.arrays import Array, ceil_div
from qexport.ir.program import Program

_RUNS = 3
_ALIGN = 8


@dataclass(frozen=True)
class Buffer:
    ctype: str
    count: int
    offset: int
    low: int = 0
    span: int = 0
    """Inputs take this many values, from `low` up."""


@dataclass(frozen=True)
class Selftest:
    inputs: list[Buffer]
    outputs: list[Buffer]
    state_offset: int
    arena_offset: int
    bytes: int
    checksums: list[int]
    """One per run."""


def plan_selftest(program: Program, section: dict[str, Any]) -> Selftest:
    ports = list(
        zip(program.inputs + program.outputs, program.graph.inputs + program.graph.outputs, strict=True)
    )
    sizes = [np.dtype(port.dtype).itemsize * tensor.size for port, tensor in ports]
    sizes += [section["state_bytes"], section["arena_bytes"]]
    *offsets, state, arena, end = accumulate((ceil_div(size, _ALIGN) * _ALIGN for size in sizes), initial=0)

    inputs, outputs = [], []
    for index, ((port, tensor), offset) in enumerate(zip(ports, offsets, strict=True)):
        if index < len(program.inputs):
            low, high = everyday_range(port, tensor)
            inputs.append(Buffer(port.ctype, tensor.size, offset, low, min(high - low + 1, 2**31 - 1)))
        else:
            outputs.append(Buffer(port.ctype, tensor.size, offset))
    return Selftest(inputs, outputs, state, arena, end, _checksums(program, inputs, outputs))


def _checksums(program: Program, inputs: list[Buffer], outputs: list[Buffer]) -> list[int]:
    """One counter runs through each run's inputs, and then its outputs."""
    ends = np.cumsum([buffer.count for buffer in inputs + outputs])
    noise = np.split(_scrambled(np.arange(_RUNS * ends[-1])).reshape(_RUNS, -1), ends[:-1], axis=1)
    # Each run has more zeros than the last, since kernels may skip them.
    zero_masks = (1 << np.arange(_RUNS)[:, None]) - 1
    codes = [
        (buffer.low + np.where(bits >> 24 & zero_masks, 0, bits % buffer.span)).reshape(_RUNS, *tensor.shape)
        for buffer, bits, tensor in zip(inputs, noise, program.graph.inputs, strict=False)
    ]
    values = np.hstack([y.reshape(_RUNS, -1) for y in program.run(codes)])
    # Odd factors make any one wrong value change the sum.
    factors = np.hstack(noise[len(inputs) :]).astype(np.uint32) | 1
    return (values.astype(np.uint32) * factors).sum(axis=1, dtype=np.uint32).tolist()


def _scrambled(counter: Array) -> Array:
    bits = (counter.astype(np.uint32) + 1) * np.uint32(0x9E3779B1)
    bits = (bits ^ bits >> 15) * np.uint32(0x85EBCA6B)
    return (bits ^ bits >> 13).astype(np.int64)
