"""Exact rewrites of the integer IR that remove work."""

from dataclasses import replace

from qexport.ir.program import Program


def optimize(program: Program) -> Program:
    """A program with the same ports and the same outputs on every input. Probes do not survive."""
    return replace(program, layers=tuple(replace(layer, probe=None) for layer in program.layers))
