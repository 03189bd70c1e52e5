"""The five commands. Each hands its options to the verb of the same name, and shows the result."""

import io
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from typer import Argument, Option, Typer

import qexport
from qexport.cli import options as o
from qexport.cli import terminal
from qexport.cli.session import calibration_progress, session
from qexport.errors import QexportError
from qexport.folder.build import Build
from qexport.folder.writer import write_file
from qexport.settings import Settings

app = Typer(help=qexport.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _settings(arguments: dict[str, Any]) -> dict[str, Any]:
    return {field.name: arguments[field.name] for field in fields(Settings) if field.name in arguments}


def _facts(built: Build) -> dict[str, Any]:
    return {
        key: value for key, value in built.manifest.items() if key not in ("files", "digest")
    } | built.reference.notes


def _check_output(path: Path, suffix: str, *inputs: Path) -> None:
    if path.suffix.lower() != suffix:
        raise QexportError(f"{path} must end in {suffix}.")
    if path.resolve() in [source.resolve() for source in inputs]:
        raise QexportError(f"{path} is also the input. Write the result to another file.")


@app.command()
def build(
    model: Annotated[Path, Argument(metavar="MODEL", help="A .keras, .h5 or architecture .json file.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    only: o.Only = None,
    weights: o.Weights = None,
    name: o.Name = None,
    input_format: o.InputFormat = None,
    logits: o.Logits = False,
    from_layer: o.From = None,
    to_layer: o.To = None,
    calibrate: o.Calibrate = None,
    weight_bits: o.WeightBits = Settings.weight_bits,
    activation_bits: o.ActivationBits = Settings.activation_bits,
    layer_bits: o.LayerBits = None,
    cpu: o.Cpu = Settings.cpu,
    optimize: o.Optimize = Settings.optimize,
    max_flash: o.MaxFlash = None,
    max_ram: o.MaxRam = None,
    constant_time: o.ConstantTime = False,
    hls_cycles: o.HlsCycles = None,
    hls_interface: o.HlsInterface = Settings.hls_interface,
    part: o.Part = Settings.part,
    clock: o.Clock = Settings.clock,
    stage_depth: o.StageDepth = Settings.stage_depth,
    json: o.Json = False,
) -> None:
    """Compile a model to C in DIR/c and HLS in DIR/hls."""
    settings = _settings(locals())
    with session(json) as current:
        with calibration_progress() as progress:
            built = qexport.build(model, output, progress=progress, **settings)

        def show() -> None:
            terminal.show_build(built)
            terminal.say(f"Written to {output}. Check it with: qexport verify {output}")

        current.finish(_facts(built), show)


@app.command()
def run(
    folder: o.Folder,
    data: Annotated[Path, Option(metavar="FILE", help="Samples: .npy, .npz or .csv.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="Y.npz", help="Real values, as y or y0, y1, ...")
    ],
    engine: Annotated[
        Literal["reference", "c", "hls", "verilog", "qemu"], Option(help="What computes the outputs.")
    ] = "reference",
    json: o.Json = False,
) -> None:
    """Compute a build's outputs for your samples."""
    with session(json) as current:
        _check_output(output, ".npz", data, folder / "ir/arrays.npz")
        y = qexport.run(folder, data, engine=engine)
        arrays: dict[str, Any] = (
            {f"y{i}": part for i, part in enumerate(y)} if isinstance(y, list) else {"y": y}
        )
        archive = io.BytesIO()
        np.savez(archive, **arrays)
        write_file(output, archive.getvalue())
        shapes = {key: values.shape for key, values in arrays.items()}
        listing = ", ".join(f"{key} {shape}" for key, shape in shapes.items())
        facts = {"engine": engine, "output": str(output), "shapes": shapes}
        current.finish(facts, lambda: terminal.say(f"Wrote {listing} to {output}, from the {engine} engine."))


@app.command()
def verify(
    folder: o.Folder,
    data: o.Data = None,
    model: Annotated[
        Path | None, Option(metavar="FILE", help="Also run this model in Keras, and compare.")
    ] = None,
    weights: Annotated[Path | None, Option(metavar="FILE", help="Weights for that model.")] = None,
    engine: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="c, qemu, hls or verilog; may be repeated. Default: all that apply."),
    ] = None,
    min_db: Annotated[
        float | None,
        Option(
            metavar="DB",
            help="Least signal to error against Keras. Default: 40 if rounded, 20 if approximate.",
        ),
    ] = None,
    json: o.Json = False,
) -> None:
    """Check the generated code against the integer reference, and that against Keras."""
    with session(json) as current:
        with terminal.busy("Verifying"):
            result = qexport.verify(
                folder, data, model=model, weights=weights, engines=engine or (), min_db=min_db
            )
        facts = {"passed": result.passed, "checks": result.checks, "skipped": result.skipped}
        current.finish(facts, lambda: terminal.show_verification(result), result.passed)


@app.command()
def inspect(
    source: Annotated[Path, Argument(metavar="MODEL|DIR", help="A model file, or a build folder.")],
    ir: Annotated[bool, Option("--ir", help="Print the integer IR instead of the tables.")] = False,
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write an offline page, with pictures.")
    ] = None,
    weights: o.Weights = None,
    input_format: o.InputFormat = None,
    logits: o.Logits = False,
    from_layer: o.From = None,
    to_layer: o.To = None,
    calibrate: o.Calibrate = None,
    weight_bits: o.WeightBits = Settings.weight_bits,
    activation_bits: o.ActivationBits = Settings.activation_bits,
    layer_bits: o.LayerBits = None,
    cpu: o.Cpu = Settings.cpu,
    optimize: o.Optimize = Settings.optimize,
    max_flash: o.MaxFlash = None,
    max_ram: o.MaxRam = None,
    constant_time: o.ConstantTime = False,
    json: o.Json = False,
) -> None:
    """Show each layer's widths, operations, kernel, memory and guarantee."""
    settings = _settings(locals())
    with session(json) as current:
        if html:
            _check_output(html, ".html")
        with calibration_progress() as progress:
            result = qexport.inspect(source, progress=progress, **settings)
        if html:
            write_file(html, result.html().encode(errors="backslashreplace"))
        facts = _facts(result.build) | {"layers": result.layers} | ({"ir": result.ir()} if ir else {})
        current.finish(
            facts, lambda: terminal.say(result.ir().rstrip()) if ir else terminal.show_inspection(result)
        )


@app.command()
def bench(
    folder: o.Folder,
    data: o.Data = None,
    cpu: Annotated[
        str | None,
        Option(metavar="CORE", help="cortex-m0, cortex-m4, cortex-m55 or rv32. Default: the build's own."),
    ] = None,
    json: o.Json = False,
) -> None:
    """Count instructions and memory in QEMU, and Verilog's cells in Yosys."""
    with session(json) as current:
        with terminal.busy("Measuring"):
            result = qexport.bench(folder, data, cpu=cpu)
        facts = {"passed": result.passed, "c": result.c, "verilog": result.verilog}
        current.finish(facts, lambda: terminal.show_benchmark(result), result.passed)
