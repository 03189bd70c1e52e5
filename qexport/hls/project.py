"""Prints a design, its testbench and the files that Vitis needs."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qexport.artifact import Artifact
from qexport.errors import QexportError
from qexport.hls import estimates
from qexport.hls.folding import fold
from qexport.hls.processes.base import Process
from qexport.hls.processes.scan import Recurrence
from qexport.hls.region import Region
from qexport.hls.streams import WIDEST_WORD, Terminal
from qexport.ir.arrays import Ints
from qexport.ir.program import Program
from qexport.naming import Namespace, identifier
from qexport.options import HlsOptions
from qexport.resources import CSIM, render

_LONGEST_STEM = 24
"""Leaves room in an identifier for a role and a number."""
_DEFAULT_AP_INT_BITS = 1024


def generate(program: Program, name: str, options: HlsOptions, vectors: Sequence[Ints]) -> Artifact:
    _check(options)
    top = f"{name}_top"
    names = Namespace(top, f"{name}_core")
    ports = _ports(program, options, names)
    region = None if options.cycles == 1 else fold(program.graph, ports, options.cycles)
    if region and region.cycles <= (options.cycles or math.inf):
        ports, processes = region.ports, _named(region, names)
        files, functions = _rom_files(processes), _functions(processes)
        layers = estimates.by_layer(processes)
    else:
        files, functions = {f"{name}_core.h": _unrolled_core(program, name, options, ports)}, []
        ports, region = [replace(port, lanes=port.tensor.size) for port in ports], None
        layers = [
            estimates.LayerEstimate(layer, 1) for layer in dict.fromkeys(n.layer for n in program.graph.nodes)
        ]

    context: dict[str, Any] = {
        "name": name,
        "top": top,
        "options": options,
        "axis": options.interface == "axis",
        "stateful": program.stateful,
        "ports": ports,
        "inputs": ports[: len(program.inputs)],
        "outputs": ports[len(program.inputs) :],
    }
    context["signature"] = render("hls/signature.j2", **context).rstrip()
    wide = any(port.axis and port.bits > _DEFAULT_AP_INT_BITS for port in ports)
    files |= {
        f"{name}.cpp": render("hls/design.cpp.j2", **context, region=region, functions=functions),
        f"{name}.h": render(
            "hls/design.h.j2", **context, wide=wide, meanings=program.inputs + program.outputs
        ),
        f"{name}_tb.cpp": render("hls/testbench.cpp.j2", **context, frames=len(vectors[0])),
        "input.txt": _frames(vectors),
        "expected.txt": _frames(program.run(vectors)),
    }
    for file in ("Makefile", "hls_config.cfg", "run_hls.tcl", "README.md"):
        files[file] = render(f"hls/project/{file}.j2", **context, layers=layers)
    files |= {header: render(f"hls/{header}") for header in ("qexport-ops.h", "qexport-testbench.h")}
    files |= {f"sim/{header.name}": header.read_text() for header in sorted((CSIM / "hls").glob("*.h"))}

    positions = {node: index for index, node in enumerate(program.graph.nodes)}
    manifest = {
        "sources": [f"hls/{name}.cpp"],
        "header": f"hls/{name}.h",
        "top": top,
        "testbench": f"hls/{name}_tb.cpp",
        "expected": "hls/expected.txt",
        "interface": options.interface,
        "part": options.part,
        "clock": options.clock,
        "unrolled": region is None,
        "streams": {s.name: positions[s.tensor] for s in (region.streams if region else []) if s.tensor},
        **estimates.report(layers, region.latency if region else None),
    }
    return Artifact({f"hls/{path}": text for path, text in files.items()}, manifest)


def _check(options: HlsOptions) -> None:
    if options.cycles is not None and options.cycles < 1:
        raise QexportError(f"--hls-cycles must be 1 or more, not {options.cycles}.")
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", options.part):
        raise QexportError(f"--part {options.part!r} is no part name. Give one such as {HlsOptions.part}.")
    if not 0 < options.clock < math.inf:
        raise QexportError(f"--clock must be a period in nanoseconds above 0, not {options.clock}.")


def _ports(program: Program, options: HlsOptions, names: Namespace) -> list[Terminal]:
    sides = ("in", program.inputs, program.graph.inputs), ("out", program.outputs, program.graph.outputs)
    return [
        Terminal(
            names.claim(f"{_stem(port.name)}_{side}put"),
            x,
            side == "in",
            port.dtype,
            options.interface == "axis",
        )
        for side, ports, tensors in sides
        for port, x in zip(ports, tensors, strict=True)
    ]


def _unrolled_core(program: Program, name: str, options: HlsOptions, ports: list[Terminal]) -> str:
    """The design for one frame a cycle, which is the last resort for any goal that folding cannot meet."""
    from qexport.unroll.hls import print_core

    try:
        for port in ports:
            if not replace(port, lanes=port.tensor.size).fits:
                raise QexportError(
                    f"A whole frame of {port.tensor.layer!r} is too wide for one port: the limit is "
                    f"{WIDEST_WORD} bits for AXI4-Stream, and as many values for an array."
                )
        return print_core(program, name)
    except QexportError as refusal:
        fastest = fold(program.graph, ports, 1)
        slowest = max(fastest.processes, key=lambda process: process.iterations)
        raise QexportError(
            f"--hls-cycles {options.cycles} is not possible. The nearest possible is {max(fastest.cycles, 2)}, "
            f"set by layer {slowest.layer!r}. The model cannot be unrolled: {refusal}"
        ) from None


def _stem(name: str) -> str:
    return identifier(name)[:_LONGEST_STEM]


def _named(region: Region, names: Namespace) -> list[Process]:
    """Name everything after its layer. Returns the processes, each after those that it calls."""
    processes = []
    for process in region.processes:
        if isinstance(process, Recurrence):
            processes += _named(process.body, names)
        for part in (process, *process.maps):
            part.name = names.claim(f"{_stem(part.layer)}_{part.role}")
        for stream in process.outputs:
            stream.name = names.claim(f"{process.name}_out")
        processes.append(process)
    return processes


def _functions(processes: list[Process]) -> list[str]:
    functions = []
    for process in processes:
        functions += [render(f"hls/maps/{each.role}.cpp.j2", m=each) for each in process.maps]
        functions.append(render(f"hls/{process.template}.cpp.j2", p=process))
    return functions


def _rom_files(processes: list[Process]) -> dict[str, str]:
    parts = [part for process in processes for part in (process, *process.maps)]
    return {table.path(part.name): f"{table.text}\n" for part in parts for table in part.tables if table.long}


def _frames(tensors: Sequence[Ints]) -> str:
    """One line per frame: the values of each port in turn."""
    rows = np.concatenate([values.reshape(len(values), -1).astype(np.int64) for values in tensors], axis=1)
    return "".join(" ".join(map(str, row)) + "\n" for row in rows.tolist())
