"""All the figures of one model on one core."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qexport.engines import qemu
from qexport.ir.arrays import Array, Ints
from qexport.ir.program import Program


@dataclass(frozen=True)
class Profile:
    core: str
    outputs: list[Ints]
    instructions: Ints
    """Per sample."""
    flash: int
    ram: int
    """Arena, state, inputs, outputs and stack."""
    stack: int
    stage_instructions: Ints | None
    """(samples, stages). They come from a traced build, so their sum is close to the whole, not equal."""


def profile(
    root: Path,
    section: dict[str, Any],
    program: Program,
    codes: Sequence[Array],
    core: str | None = None,
    stages: bool = False,
) -> Profile:
    with qemu.firmware(root, section, program, core) as plain:
        whole = plain.run(codes)
        flash, ram = plain.footprint()
    stage_instructions = None
    if stages:
        with qemu.firmware(root, section, program, core, traced=True) as traced:
            stage_instructions = traced.run(codes).stage_instructions
    return Profile(
        plain.board.core,
        whole.outputs,
        whole.instructions,
        flash,
        ram + whole.stack,
        whole.stack,
        stage_instructions,
    )
