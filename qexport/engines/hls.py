"""Simulates the HLS design with the host's C++ compiler, with every stream held to its declared depth."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from qexport.engines.records import pack_inputs, unpack_outputs
from qexport.engines.tools import call, require, workspace
from qexport.hls.folding import products
from qexport.ir.arrays import Array, Ints
from qexport.ir.program import Program

_WORK_WORTH_OPTIMIZING = 10_000_000
_WORK_PER_VALUE = 30
"""What it costs to pass a value through a process, in products."""


def run(root: Path, section: dict[str, Any], program: Program, codes: Sequence[Array]) -> list[Ints]:
    with workspace() as work:
        binary = build(root, section, work, _optimization(program, len(codes[0])))
        return simulate(binary, program, codes)


def trace(root: Path, section: dict[str, Any], program: Program, codes: Sequence[Array]) -> dict[int, Ints]:
    """What went through each stream between layers, by the index of its tensor in `program.graph.nodes`."""
    with workspace() as work:
        simulate(
            build(root, section, work, _optimization(program, len(codes[0])), "-DQX_TRACE"), program, codes
        )
        return {
            node: np.fromfile(work / f"{stream}.trace", np.int64).reshape(
                -1, *program.graph.nodes[node].shape
            )
            for stream, node in section["streams"].items()
        }


def build(root: Path, section: dict[str, Any], work: Path, *flags: str) -> Path:
    """Compile the testbench into `work`, in one translation unit with the design to save time."""
    compiler, *options = shlex.split(os.environ.get("CXX") or "c++")
    testbench = (root / section["testbench"]).resolve()
    design = [word for source in section["sources"] for word in ("-include", (root / source).resolve())]
    headers = ["-I", testbench.parent / "sim"]
    binary = work / "csim"
    call(
        require(compiler, "g++"),
        *options,
        "-std=c++14",
        "-fwrapv",
        *flags,
        *headers,
        *design,
        testbench,
        "-o",
        binary,
    )
    return binary


def simulate(binary: Path, program: Program, codes: Sequence[Array]) -> list[Ints]:
    (binary.parent / "inputs").write_bytes(pack_inputs(program, codes))
    call(binary, "inputs", "outputs", cwd=binary.parent)
    return unpack_outputs(program, (binary.parent / "outputs").read_bytes())


def _optimization(program: Program, samples: int) -> str:
    work = products(program.graph) + _WORK_PER_VALUE * sum(node.size for node in program.graph.nodes)
    return "-O2" if work * samples > _WORK_WORTH_OPTIMIZING else "-O0"
