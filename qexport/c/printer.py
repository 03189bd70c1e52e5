"""Hands a plan to the templates, and describes it for the manifest."""

from dataclasses import dataclass, field
from typing import Any

from qexport.c.buffers import ALIGNMENT, Buffer, Stage
from qexport.c.kernels import ternary_mux
from qexport.c.kernels.recurrent import Recurrent
from qexport.c.routine import Routine, segment_lifetimes
from qexport.c.search import Plan
from qexport.c.tables import Table, ctype
from qexport.ir.arrays import is_power_of_two
from qexport.ir.graph import Tensor
from qexport.ir.program import Port, Program
from qexport.naming import Namespace, comment_text, identifier
from qexport.resources import render


@dataclass(frozen=True)
class Parameter:
    """A model input or output in the header."""

    name: str
    port: Port
    tensor: Tensor

    @property
    def real_type(self) -> str:
        """The float type in which scaling is exact, or at least rounds as the Python tools do."""
        narrow = self.tensor.bits + abs(self.port.zero_point).bit_length() < 22
        return "float" if narrow and is_power_of_two(self.port.scale) else "double"


@dataclass(frozen=True)
class Scope:
    """The C names of one routine."""

    routine: Routine
    prefix: str
    inputs: list[str]
    outputs: list[str]
    traced: bool
    printed_tables: dict[tuple[str, bytes], str] = field(default_factory=dict)

    def first_with(self, name: str, table: Table) -> str:
        """The name under which these values were first printed. Shared layers repeat their weights."""
        return self.printed_tables.setdefault((table.ctype, table.values.tobytes()), name)

    def function(self, stage: Stage) -> str:
        return f"{self.prefix}_{self.routine.stages.index(stage)}_{_stage_name(stage)}"

    def base(self, buffer: Buffer) -> str:
        if buffer.home == "constant":
            return f"{self.prefix}_constant{buffer.index}"
        return {"input": self.inputs, "output": self.outputs, "arena": ["arena"]}[buffer.home][buffer.index]

    def parameters(self, stage: Stage) -> list[tuple[str, str]]:
        """The pointers that a stage's function takes, as (type pointed to, name)."""
        found = {}
        for buffer in [*stage.sources, stage.target]:
            if buffer.home != "constant":
                kinds = {"input": f"const {buffer.ctype}", "output": buffer.ctype, "arena": "uint8_t"}
                found[self.base(buffer)] = kinds[buffer.home]
        for name, size in (("arena", stage.kernel.scratch_bytes), ("state", stage.kernel.state_bytes)):
            if size:
                found[name] = "uint8_t"
        return [(kind, name) for name, kind in found.items()]

    @property
    def unused(self) -> list[str]:
        used = {name for stage in self.routine.stages for _, name in self.parameters(stage)}
        return [name for name in (*self.inputs, "arena") if name not in used]

    def inner(self, stage: Stage) -> "Scope":
        """The scope of a recurrent stage's body."""
        assert isinstance(stage.kernel, Recurrent)
        states = range(len(stage.kernel.body.signature.inputs) - 1)
        inputs, outputs = ["input", *(f"state{i}" for i in states)], ["output", *(f"next{i}" for i in states)]
        return Scope(stage.kernel.body, f"{self.function(stage)}_cell", inputs, outputs, traced=False)


def print_files(program: Program, name: str, plan: Plan) -> dict[str, str]:
    inputs = _parameters("input", program.inputs, program.graph.inputs)
    outputs = _parameters("output", program.outputs, program.graph.outputs)
    scope = Scope(plan.routine, name, [p.name for p in inputs], [p.name for p in outputs], traced=True)
    context = {
        "model": name,
        "MODEL": name.upper(),
        "core": plan.routine.core,
        "scope": scope,
        "inputs": inputs,
        "outputs": outputs,
        "guarantee": program.guarantee.label,
        "alignment": ALIGNMENT,
        "support": sorted(plan.routine.support),
        "ternary_mux": ternary_mux,
        "text": comment_text,
        "ctype": ctype,
    }
    return {f"c/{name}.{kind}": render(f"c/model.{kind}.j2", **context) for kind in ("c", "h")}


def describe(program: Program, name: str, plan: Plan) -> dict[str, Any]:
    routine = plan.routine
    position = {node: index for index, node in enumerate(program.graph.nodes)}
    number = {stage: index for index, stage in enumerate(routine.stages)}
    stages = [
        {
            "name": _stage_name(stage),
            "layers": stage.kernel.group.layers,
            "node": position[stage.target.tensor],
            "ctype": stage.target.ctype,
            "kernel": stage.kernel.label,
            "cycles": stage.kernel.cost.cycles,
            "flash": stage.kernel.cost.flash,
            "ram": stage.kernel.scratch_bytes
            + (stage.target.kept_bytes if stage.target.home == "arena" else 0),
        }
        for stage in routine.stages
    ]
    blocks = [
        (buffer.tensor.layer, buffer.offset, buffer.kept_bytes, life)
        for buffer, life in segment_lifetimes(routine.segments).items()
    ] + [
        ("scratch", segment.stages[0].scratch_offset, segment.scratch_bytes, range(index, index + 1))
        for index, segment in enumerate(routine.segments)
        if segment.scratch_bytes
    ]
    buffers = [
        {
            "name": owner,
            "offset": offset,
            "bytes": size,
            "first_stage": number[routine.segments[life[0]].stages[0]],
            "last_stage": number[routine.segments[life[-1]].stages[-1]],
        }
        for owner, offset, size, life in blocks
    ]
    return {
        "sources": [f"c/{name}.c"],
        "header": f"c/{name}.h",
        "function": f"{name}_run",
        "reset": f"{name}_reset" if routine.state_bytes else None,
        "trace_macro": f"{name.upper()}_TRACE",
        "cpu": routine.core.name,
        "arena_bytes": routine.arena_bytes,
        "state_bytes": routine.state_bytes,
        "estimate": {
            "cycles": plan.cycles,
            "flash": plan.flash,
            "ram": plan.ram,
            "stack": routine.cost.stack,
        },
        "stages": stages,
        "buffers": buffers,
    }


def _stage_name(stage: Stage) -> str:
    return identifier(stage.kernel.group.layers[0])


def _parameters(side: str, ports: tuple[Port, ...], tensors: tuple[Tensor, ...]) -> list[Parameter]:
    names = Namespace()
    return [
        Parameter(side if len(ports) == 1 else f"{side}_{names.claim(port.name)}", port, tensor)
        for port, tensor in zip(ports, tensors, strict=True)
    ]
