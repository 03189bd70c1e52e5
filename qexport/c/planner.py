"""Picks one kernel per group, for the goal and within the budgets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from qexport.c.buffers import Signature
from qexport.c.cores import Core
from qexport.c.fusion import Group, fuse
from qexport.c.kernels import candidates
from qexport.c.kernels.base import Kernel
from qexport.c.kernels.recurrent import Recurrent, body_signature
from qexport.c.routine import Routine, assemble
from qexport.errors import QexportError
from qexport.ir.arrays import Floats, smallest_dtype
from qexport.ir.graph import Graph, Tensor
from qexport.ir.ops import Scan
from qexport.options import COptions, Goal

_FRONTIER_POINTS = 160
# Prices of a byte of RAM, as shares of the fastest plan's cycles per byte of its RAM.
_RAM_PRICES = (0, 0.1, 0.5, 3, 1e4)
# Division, 64-bit arithmetic and memcpy may come from the compiler's libraries.
_LIBRARY_BYTES = 400


@dataclass(frozen=True)
class Plan:
    routine: Routine
    cycles: int
    flash: int
    ram: int

    def score(self, goal: Goal) -> tuple[int, int]:
        size = self.flash + self.ram
        return {"speed": self.cycles, "size": size, "balanced": self.cycles * size}[goal], self.cycles + size


def plan(graph: Graph[Tensor], signature: Signature, core: Core, options: COptions) -> Plan:
    most_flash, most_ram = (math.inf if n is None else n for n in (options.max_flash, options.max_ram))
    plans = list(_Search(graph, signature, core).plans(options.optimize, most_flash, most_ram))
    if fitting := [p for p in plans if p.flash <= most_flash and p.ram <= most_ram]:
        return min(fitting, key=lambda p: p.score(options.optimize))
    within_flash = [p for p in plans if p.flash <= most_flash]
    within_ram = [p for p in plans if p.ram <= most_ram]
    nearest = min(within_flash, key=lambda p: p.ram) if within_flash else None
    nearest = nearest or min(within_ram or plans, key=lambda p: p.flash)
    short = [("--max-flash", most_flash, nearest.flash), ("--max-ram", most_ram, nearest.ram)]
    asked = " and ".join(f"{option} {budget}" for option, budget, need in short if need > budget)
    possible = " ".join(f"{option} {need}" for option, budget, need in short if need > budget)
    raise QexportError(f"{asked} cannot be met on {core.name}. The smallest that can is {possible}.")


class _Search:
    """Cycles and flash add up over groups, so their trade-off is solved outright.

    RAM does not add up. It is given a range of prices, and each outcome is laid out in full.
    """

    def __init__(self, graph: Graph[Tensor], signature: Signature, core: Core) -> None:
        self.graph, self.signature, self.core = graph, signature, core
        self.choices = [_choices(group, core) for group in fuse(graph)]
        self.costs = [np.array([(k.cost.cycles, k.cost.flash, _ram(k)) for k in ks]) for ks in self.choices]
        self.laid_out: dict[tuple[int, ...], Plan] = {}
        ports = zip(graph.inputs + graph.outputs, signature.inputs + signature.outputs, strict=True)
        self.port_bytes = sum(tensor.size * np.dtype(dtype).itemsize for tensor, dtype in ports)

    def plans(self, goal: Goal, most_flash: float, most_ram: float) -> Iterator[Plan]:
        fastest = self._lay_out([int(cost[:, 0].argmin()) for cost in self.costs])
        yield fastest
        if goal == "speed" and fastest.flash <= most_flash and fastest.ram <= most_ram:
            return
        for price in _RAM_PRICES:
            picks, cycles, flash = self._frontier(price * fastest.cycles / fastest.ram)
            yield (smallest := self._lay_out(picks[0]))
            # Copies and dispatch cost about the same in every plan.
            flash = flash + smallest.flash - flash[0]
            size = flash + smallest.ram
            merit = {"speed": cycles, "size": size, "balanced": cycles * size}[goal]
            for point in [point for point in merit.argsort(kind="stable") if flash[point] <= most_flash][:8]:
                yield (found := self._lay_out(picks[point]))
                if found.flash <= most_flash:
                    break

    def _frontier(self, ram_price: float) -> tuple[list[list[int]], Floats, Floats]:
        """The selections that no other beats on both time and flash, smallest first."""
        picks: list[list[int]] = [[]]
        cycles = flash = np.zeros(1)
        for cost in self.costs:
            cycles = np.add.outer(cycles, cost[:, 0] + ram_price * cost[:, 2]).ravel()
            flash = np.add.outer(flash, cost[:, 1]).ravel()
            order = np.lexsort((cycles, flash))
            order = order[np.unique(np.minimum.accumulate(cycles[order]), return_index=True)[1][::-1]]
            order = order[np.unique(np.linspace(0, len(order) - 1, _FRONTIER_POINTS).astype(int))]
            picks = [[*picks[index // len(cost)], index % len(cost)] for index in order.tolist()]
            cycles, flash = cycles[order], flash[order]
        return picks, cycles, flash

    def _lay_out(self, picks: list[int]) -> Plan:
        if (key := tuple(picks)) not in self.laid_out:
            kernels = [choices[pick] for choices, pick in zip(self.choices, picks, strict=True)]
            routine = assemble(self.graph, self.signature, kernels, self.core)
            cost = routine.cost
            ram = self.port_bytes + routine.arena_bytes + routine.state_bytes + cost.stack
            self.laid_out[key] = Plan(routine, cost.cycles, cost.flash + _LIBRARY_BYTES, ram)
        return self.laid_out[key]


def _choices(group: Group, core: Core) -> list[Kernel]:
    if group.computes_head and isinstance(scan := group.head.op, Scan):
        goals: tuple[Goal, ...] = ("speed", "balanced", "size")
        bodies = (plan(scan.body, body_signature(scan), core, COptions(optimize=goal)) for goal in goals)
        return [Recurrent(group, core, body.routine) for body in bodies]
    return list(candidates(group, core))


def _ram(kernel: Kernel) -> int:
    """Roughly what a kernel adds to the RAM of a streamed segment."""
    rows = sum(
        read.count
        * (read.left + read.tensor.size // read.rows + read.right)
        * np.dtype(read.dtype or smallest_dtype(read.tensor.min, read.tensor.max)).itemsize
        for read in kernel.reads
    )
    return kernel.scratch_bytes + rows + kernel.band * kernel.row_length + kernel.cost.stack
