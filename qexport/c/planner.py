"""Plans a graph for a goal and within budgets, or says which budgets it could meet."""

import math
from collections.abc import Mapping

import numpy as np

from qexport.c.buffers import Signature
from qexport.c.cores import Core
from qexport.c.fusion import Group, fuse
from qexport.c.kernels import candidates
from qexport.c.kernels.base import Kernel
from qexport.c.kernels.recurrent import Recurrent, body_signature
from qexport.c.routine import assemble
from qexport.c.search import Aim, Plan, Search
from qexport.errors import QexportError
from qexport.ir.graph import Graph, Tensor
from qexport.ir.ops import Scan
from qexport.options import COptions, Goal

# Code that all layers share, with what it takes from the compiler's libraries for division and 64 bits.
_LIBRARY_BYTES, _DIVISION_BYTES = 100, 300
_SUPPORT_BYTES = {"probability": 500, "row_scaling": 1700, "ternary_mux": 450}


def plan(
    graph: Graph[Tensor],
    signature: Signature,
    core: Core,
    options: COptions,
    zero_shares: Mapping[str, float],
) -> Plan:
    ports = zip(graph.inputs + graph.outputs, signature.inputs + signature.outputs, strict=True)
    port_bytes = sum(tensor.size * np.dtype(dtype).itemsize for tensor, dtype in ports)

    def lay_out(kernels: list[Kernel]) -> Plan:
        routine = assemble(graph, signature, kernels, core)
        shared = _LIBRARY_BYTES + _DIVISION_BYTES * (core.narrow or core.name == "portable")
        shared += sum(_SUPPORT_BYTES.get(name, 0) for name in routine.support)
        ram = port_bytes + routine.arena_bytes + routine.state_bytes + routine.cost.stack
        return Plan(routine, routine.cost.cycles, routine.cost.flash + shared, ram)

    aim = Aim(options.optimize, *(math.inf if n is None else n for n in (options.max_flash, options.max_ram)))
    plans = Search([_candidates(group, core) for group in fuse(graph, zero_shares)], lay_out, aim).plans()
    if allowed := list(filter(aim.allows, plans)):
        return min(allowed, key=aim.rank)
    raise QexportError(_shortfall(plans, aim, core))


def _candidates(group: Group, core: Core) -> list[Kernel]:
    if group.computes_head and isinstance(scan := group.head.op, Scan):
        goals: tuple[Goal, ...] = ("speed", "balanced", "size")
        bodies = (plan(scan.body, body_signature(scan), core, COptions(optimize=goal), {}) for goal in goals)
        return [Recurrent(group, core, body.routine) for body in bodies]
    return list(candidates(group, core))


def _shortfall(plans: list[Plan], aim: Aim, core: Core) -> str:
    """Keeps one budget as it is, if the other can give way alone."""
    if within_flash := [found for found in plans if found.flash <= aim.flash]:
        nearest = min(within_flash, key=lambda found: found.ram)
    else:
        nearest = min(
            [found for found in plans if found.ram <= aim.ram] or plans, key=lambda found: found.flash
        )
    needs = {"--max-flash": (aim.flash, nearest.flash), "--max-ram": (aim.ram, nearest.ram)}
    short = {option: figures for option, figures in needs.items() if figures[0] < figures[1]}
    asked = " and ".join(f"{option} {budget}" for option, (budget, _) in short.items())
    possible = " ".join(f"{option} {need}" for option, (_, need) in short.items())
    return f"{asked} cannot be met with --cpu {core.name}. The smallest that can is {possible}."
