"""Generated C on this computer: compiled to a shared library, and called through cffi."""

import mmap
import os
import shlex
import signal
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import cffi

from qexport.engines import binding, records
from qexport.engines.tools import EngineError, call, require, workspace
from qexport.ir.arrays import Array, Ints
from qexport.ir.program import Program
from qexport.resources import CSIM

_CYCLES_WORTH_OPTIMIZING = 1e10
"""In a whole batch. Below this, -O2 takes longer to compile than it saves."""


def run(root: Path, section: dict[str, Any], program: Program, codes: Sequence[Array]) -> list[Ints]:
    with workspace() as work:
        library = _compile(work, root, section, program, len(codes[0]), traced=False)
        processes = 1 if program.stateful else os.cpu_count() or 1
        return records.unpack_outputs(program, _execute(library, program, codes, processes))


def trace(root: Path, section: dict[str, Any], program: Program, codes: Sequence[Array]) -> dict[int, Array]:
    """What the stages write for the last sample, by node index."""
    with workspace() as work, (work / "trace.bin").open("wb") as recording:
        library = _compile(work, root, section, program, len(codes[0]), traced=True)
        _execute(library, program, codes, processes=1, trace_fd=recording.fileno())
        return binding.read_trace(section, program, (work / "trace.bin").read_bytes())


def _compile(
    work: Path, root: Path, section: dict[str, Any], program: Program, samples: int, traced: bool
) -> Path:
    compiler, *options = shlex.split(os.environ.get("CC") or "cc")
    level = "-O2" if samples * section["estimate"]["cycles"] > _CYCLES_WORTH_OPTIMIZING else "-Og"
    options += [level, "-shared", "-fPIC", "-pipe", *binding.bind(work, root, section, program, traced)]
    library = work / "model.so"
    call(
        require(compiler, "gcc"),
        *options,
        CSIM / "host/batch.c",
        *binding.sources(root, section),
        "-o",
        library,
    )
    return library


def _execute(
    library: Path, program: Program, codes: Sequence[Array], processes: int, trace_fd: int = -1
) -> bytes:
    ffi = cffi.FFI()
    ffi.cdef((CSIM / "host/batch.h").read_text())
    try:
        harness: Any = ffi.dlopen(str(library), os.RTLD_NOW)
    except OSError as error:
        raise EngineError(f"the generated C does not link: {error}") from None

    samples = len(codes[0])
    input_bytes, output_bytes = (
        records.input_layout(program).itemsize,
        records.output_layout(program).itemsize,
    )
    shared = mmap.mmap(-1, samples * output_bytes)
    inputs, outputs = ffi.from_buffer(records.pack_inputs(program, codes)), ffi.from_buffer(shared)

    # One fork at a time: OpenBLAS's fork handler deadlocks when two threads are in it.
    cuts = sorted({samples * part // processes for part in range(processes + 1)})
    children = [
        harness.harness_start(
            inputs + first * input_bytes, outputs + first * output_bytes, end - first, trace_fd
        )
        for first, end in pairwise(cuts)
    ]
    status = max((_exit_code(c) if c > 0 else harness.HARNESS_NO_RESOURCES for c in children), key=abs)
    stray_write = harness.HARNESS_STRAY_WRITE
    ffi.dlclose(harness)
    if status < 0:
        raise EngineError(f"the generated C crashed: {signal.strsignal(-status)}")
    if status == stray_write:
        raise EngineError("the generated C wrote outside its buffers")
    if status:
        raise EngineError("the system has no memory or process left to run the generated C")
    return shared[:]


def _exit_code(child: int) -> int:
    """Negative for a signal."""
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
