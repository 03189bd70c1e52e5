"""The IR for people to read: a line per tensor, with its width, shape and proven range."""

from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import numpy as np

from qexport.ir.graph import Graph, Tensor
from qexport.ir.program import Program


def program_text(program: Program) -> str:
    lines = list(_graph_lines(program.graph, "%"))
    for role, ports, tensors in (
        ("input", program.inputs, program.graph.inputs),
        ("output", program.outputs, program.graph.outputs),
    ):
        for port, tensor in zip(ports, tensors, strict=True):
            meaning = f"{port.ctype}, scale {port.scale!r}, zero point {port.zero_point}"
            lines.append(f"{role} {port.name!r} = %{program.graph.nodes.index(tensor)}: {meaning}")
    return "\n".join(lines) + "\n"


def width_text(tensor: Tensor) -> str:
    """Such as u4 or s12."""
    return f"{'s' if tensor.min < 0 else 'u'}{tensor.bits}"


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _graph_lines(graph: Graph[Tensor], sigil: str) -> Iterator[str]:
    names = {tensor: f"{sigil}{number}" for number, tensor in enumerate(graph.nodes)}
    for tensor, name in names.items():
        arguments = ", ".join([*(names[source] for source in tensor.inputs), *_settings(tensor.op)])
        kind = f"{width_text(tensor)}[{shape_text(tensor.shape)}] {tensor.min}..{tensor.max}"
        yield f"{name}: {kind} = {type(tensor.op).__name__}({arguments})  # {tensor.layer!r}"
        if body := getattr(tensor.op, "body", None):
            yield from (f"    {line}" for line in _graph_lines(body, f"{name}."))
            yield "    yield " + ", ".join(f"{name}.{body.nodes.index(output)}" for output in body.outputs)


def _settings(holder: Any) -> Iterator[str]:
    """The fields that differ from their defaults."""
    for field in fields(holder):
        value = getattr(holder, field.name)
        if isinstance(value, np.ndarray):
            span = "..".join(map(str, dict.fromkeys([value.min(), value.max()]))) if value.size else "none"
            yield f"{field.name}=[{shape_text(value.shape)}] {span}"
        elif is_dataclass(value):
            yield from () if isinstance(value, Graph) else _settings(value)
        elif field.default is MISSING or value != field.default:
            yield f"{field.name}={shape_text(value) if isinstance(value, tuple) else value}"
