"""The generated Verilog, simulated by Verilator."""

from pathlib import Path
from typing import Any

import numpy as np

from qexport.engines.tools import EngineError, call, require, workspace
from qexport.ir.arrays import Ints
from qexport.ir.program import Program
from qexport.resources import render
from qexport.verilog.ports import Bus

# Compiling the simulator takes far longer than running it.
_QUICK_BUILD = "OPT_FAST=-O0 OPT_GLOBAL=-O0 VM_PARALLEL_BUILDS=0"


def run(root: Path, section: dict[str, Any], program: Program, codes: list[Ints]) -> list[Ints]:
    for tool in ("verilator", "make", "g++"):
        require(tool, tool)
    inputs, outputs = ([Bus(**bus) for bus in section[side]] for side in ("inputs", "outputs"))
    harness = render(
        "verilog/harness.cpp.j2",
        top=section["top"],
        latency=section["latency"],
        inputs=inputs,
        outputs=outputs,
    )
    samples = np.hstack([bus.pack(batch) for bus, batch in zip(inputs, codes, strict=True)])
    with workspace() as folder:
        (folder / "harness.cpp").write_text(harness)
        # Verilator's makefiles cannot hold every path, so it reads a copy.
        (folder / "design.v").write_bytes(
            b"".join((root / source).read_bytes() for source in section["sources"])
        )
        options = ["--cc", "--exe", "--build", "--prefix", "Vdut", "--top-module", section["top"]]
        call("verilator", *options, "-MAKEFLAGS", _QUICK_BUILD, "design.v", "harness.cpp", cwd=folder)
        raw = call(folder / "obj_dir" / "Vdut", stdin=samples.tobytes())
    ends = np.cumsum([bus.size for bus in outputs])
    if len(raw) != len(samples) * ends[-1]:
        raise EngineError(f"the Verilog gave {len(raw) // ends[-1]} valid outputs for {len(samples)} inputs")
    columns = np.split(np.frombuffer(raw, np.uint8).reshape(len(samples), -1), ends[:-1], axis=1)
    return [bus.unpack(rows) for bus, rows in zip(outputs, columns, strict=True)]
