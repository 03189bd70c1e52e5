"""Picks one kernel per group, for the goal and within the budgets."""

import math
from collections.abc import Iterable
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
from qexport.ir.arrays import Floats, Ints, smallest_dtype
from qexport.ir.graph import Graph, Tensor
from qexport.ir.ops import Scan
from qexport.options import COptions, Goal

_FRONTIER_POINTS = 160
# Prices of a byte of RAM, as shares of the fastest plan's cycles per byte of its RAM.
_FIRST_RAM_PRICE, _RUINOUS_RAM_PRICE = 0.02, 1e4
_PRICE_GROWTH, _PRICE_ROUNDS = 2.2, 8
_SCRATCH_SHARE = 0.5
"""The stages of a segment use the same scratch."""
_POLISHING_WORK = 240
"""Layouts times groups."""
# Code that all layers share, with what it takes from the compiler's libraries for division and 64 bits.
_LIBRARY_BYTES = 400
_SUPPORT_BYTES = {"probability": 500, "row_scaling": 1700, "ternary_mux": 450}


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
    plans = _Search(graph, signature, core).plans(options.optimize, most_flash, most_ram)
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

    RAM does not add up. It is priced in cycles, at rising prices, and each outcome is laid out in full.
    """

    def __init__(self, graph: Graph[Tensor], signature: Signature, core: Core) -> None:
        self.graph, self.signature, self.core = graph, signature, core
        self.choices = [_choices(group, core) for group in fuse(graph)]
        self.costs = [np.array([(k.cost.cycles, k.cost.flash, _ram(k)) for k in ks], float) for ks in self.choices]
        self.laid_out: dict[tuple[int, ...], Plan] = {}
        ports = zip(graph.inputs + graph.outputs, signature.inputs + signature.outputs, strict=True)
        self.port_bytes = sum(tensor.size * np.dtype(dtype).itemsize for tensor, dtype in ports)

    def plans(self, goal: Goal, most_flash: float, most_ram: float) -> list[Plan]:
        fastest = self._lay_out([int(cost[:, 0].argmin()) for cost in self.costs])
        if goal == "speed" and fastest.flash <= most_flash and fastest.ram <= most_ram:
            return [fastest]
        price = fastest.cycles / fastest.ram
        self._best(goal, most_flash, np.full(len(self.costs), price * _RUINOUS_RAM_PRICE))
        prices = np.zeros(len(self.costs))
        for _ in range(_PRICE_ROUNDS):
            found = self._best(goal, most_flash, prices)
            if goal == "speed" and found.ram <= most_ram:
                break
            # Only the groups that are at work at the peak can lower it.
            crowded = found.routine.groups_at_peak
            raised = np.array([choices[0].group in crowded for choices in self.choices])
            prices = np.where(raised, np.maximum(prices * _PRICE_GROWTH, price * _FIRST_RAM_PRICE), prices)
        self._polish(goal, most_flash, most_ram)
        return list(self.laid_out.values())

    def _best(self, goal: Goal, most_flash: float, ram_prices: Floats) -> Plan:
        picks, cycles, flash = self._frontier(ram_prices)
        found = self._lay_out(picks[0])
        # Copies and dispatch cost about the same in every plan.
        flash = flash + found.flash - flash[0]
        size = flash + found.ram
        merit = {"speed": cycles, "size": size, "balanced": cycles * size}[goal]
        for point in [point for point in merit.argsort(kind="stable") if flash[point] <= most_flash][:8]:
            if (found := self._lay_out(picks[point])).flash <= most_flash:
                break
        return found

    def _polish(self, goal: Goal, most_flash: float, most_ram: float) -> None:
        """Prices overshoot, so try the most promising changes of one kernel each."""
        plans = [(picks, p) for picks, p in self.laid_out.items() if p.flash <= most_flash and p.ram <= most_ram]
        if not plans:
            return
        picks, best = min(plans, key=lambda entry: entry[1].score(goal))
        tried: list[set[int]] = [{pick} for pick in picks]
        for _ in range(_POLISHING_WORK // len(picks)):
            changes = []
            for group, (cost, pick) in enumerate(zip(self.costs, picks, strict=True)):
                cycles, flash, ram = ([best.cycles, best.flash, best.ram] + cost - cost[pick]).T
                merit = {"speed": cycles, "size": flash + ram, "balanced": cycles * (flash + ram)}[goal]
                merit = np.where(flash <= most_flash, merit, np.inf)
                merit[list(tried[group])] = np.inf
                changes.append((merit.min(), group, int(merit.argmin())))
            hope, group, pick = min(changes)
            if hope >= best.score(goal)[0]:
                break
            changed = (*picks[:group], pick, *picks[group + 1 :])
            found = self._lay_out(changed)
            tried[group].add(pick)
            if found.ram > most_ram:
                tried[group].update(np.flatnonzero(self.costs[group][:, 2] >= self.costs[group][pick, 2]))
            elif found.flash <= most_flash and found.score(goal) < best.score(goal):
                picks, best = changed, found

    def _frontier(self, ram_prices: Floats) -> tuple[Ints, Floats, Floats]:
        """The selections that no other beats on both time and flash, smallest first."""
        picks = np.zeros((1, 0), np.int64)
        cycles = flash = np.zeros(1)
        for cost, price in zip(self.costs, ram_prices, strict=True):
            priced = cost[:, 0] + price * cost[:, 2]
            options = _undominated(priced, cost[:, 1])
            cycles, flash = np.add.outer(cycles, priced[options]).ravel(), np.add.outer(flash, cost[options, 1]).ravel()
            kept = _undominated(cycles, flash)
            kept = kept[np.linspace(0, len(kept) - 1, min(len(kept), _FRONTIER_POINTS)).astype(int)]
            picks = np.column_stack([picks[kept // len(options)], options[kept % len(options)]])
            cycles, flash = cycles[kept], flash[kept]
        return picks, cycles, flash

    def _lay_out(self, picks: Iterable[int]) -> Plan:
        if (key := tuple(picks)) not in self.laid_out:
            kernels = [choices[pick] for choices, pick in zip(self.choices, key, strict=True)]
            routine = assemble(self.graph, self.signature, kernels, self.core)
            cost = routine.cost
            ram = self.port_bytes + routine.arena_bytes + routine.state_bytes + cost.stack
            shared = _LIBRARY_BYTES + sum(_SUPPORT_BYTES.get(name, 0) for name in routine.support)
            self.laid_out[key] = Plan(routine, cost.cycles, cost.flash + shared, ram)
        return self.laid_out[key]


def _undominated(cycles: Floats, flash: Floats) -> Ints:
    order = np.lexsort((cycles, flash))
    return order[np.diff(np.minimum.accumulate(cycles[order]), prepend=np.inf) < 0]


def _choices(group: Group, core: Core) -> list[Kernel]:
    if group.computes_head and isinstance(scan := group.head.op, Scan):
        goals: tuple[Goal, ...] = ("speed", "balanced", "size")
        bodies = (plan(scan.body, body_signature(scan), core, COptions(optimize=goal)) for goal in goals)
        return [Recurrent(group, core, body.routine) for body in bodies]
    return list(candidates(group, core))


def _ram(kernel: Kernel) -> float:
    """Roughly what a kernel adds to the RAM of a streamed segment."""
    rows = sum(
        read.count
        * (read.left + read.tensor.size // read.rows + read.right)
        * np.dtype(read.dtype or smallest_dtype(read.tensor.min, read.tensor.max)).itemsize
        for read in kernel.reads
    )
    return kernel.scratch_bytes * _SCRATCH_SHARE + rows + kernel.band * kernel.row_length
