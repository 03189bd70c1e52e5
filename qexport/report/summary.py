"""The sentences that sum up a build."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from qexport.folder.build import Build
from qexport.ir.program import Guarantee, Program

_PROMISES = {
    Guarantee.EXACT: "equal to Keras for every input on the input grid",
    Guarantee.ROUNDED: "correctly rounded; Keras's float32 may land on the other side of a step",
    Guarantee.APPROXIMATE: "close to Keras; measure how close with verify",
}
_LISTED = 3


def headline(build: Build) -> str:
    guarantee = build.reference.guarantee
    return f"{build.manifest['name']} is {guarantee.label}: {_PROMISES[guarantee]}."


def remarks(program: Program) -> Iterator[str]:
    """Why the build is not exact, its measured error, and any input that was left wide."""
    layers = defaultdict(list)
    for layer in sorted(program.layers, key=lambda layer: layer.guarantee):
        if layer.reason:
            layers[layer.guarantee.label.capitalize(), layer.reason.rstrip(".")].append(layer.name)
    for (level, reason), names in list(layers.items())[:_LISTED]:
        more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
        yield f"{level} in {', '.join(names[:_LISTED])}{more}: {reason}."

    if measured := program.notes.get("calibration"):
        agreement = measured["top1_agreement"]
        yield (
            f"Against the float model, on the {measured['samples']:,} calibration samples:"
            f" signal to error {measured['signal_to_error_db']:.1f} dB"
            + ("." if agreement is None else f", top-1 agreement {agreement:.1%}.")
        )
    for port, origin in zip(program.inputs, program.notes["input_origins"], strict=True):
        if origin == "default":
            yield (
                f"Input {port.name!r} has no quantizer, so it takes the wide, slow format s32/65536."
                " Give your data's own, such as --input-format u8/256."
            )


def c_summary(section: dict[str, Any]) -> list[str]:
    return [
        "{function}() in {header}, for {cpu}, with an arena of {arena_bytes:,} bytes".format_map(section),
        "estimated: {cycles:,.0f} cycles, {flash:,} bytes of flash, {ram:,} of RAM".format_map(
            section["estimate"]
        ),
    ]


def hls_summary(section: dict[str, Any]) -> list[str]:
    folded = (
        "estimated: {cycles:,} cycles per inference, set by {bottleneck}; {memory_bits:,} memory bits;"
        " {multipliers:,} multipliers"
    )
    return [
        "{top}() in {sources[0]}, with {interface} ports, for {part} at {clock:g} ns".format_map(section),
        "unrolled, for one result per clock"
        if section["unrolled"]
        else folded.format_map(section["estimate"]),
    ]


def verilog_summary(section: dict[str, Any]) -> list[str]:
    timing = f"a latency of {section['latency']} cycles" if section["latency"] else "combinational"
    return [
        f"module {section['top']} in {section['sources'][0]}, {timing}",
        "{adders:,} adders, {depth} deep; estimated: {estimate[luts]:,} LUTs".format_map(section),
        *section.get("summary", []),
    ]
