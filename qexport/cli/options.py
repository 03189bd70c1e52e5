"""The options that several commands share, and those of a build."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from qexport.options import Goal


def _in(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


_MODEL, _FLOAT, _C, _FPGA = "Model", "Float layers", "C", "HLS and Verilog"

Folder = Annotated[Path, Argument(metavar="DIR", help="A folder that qexport build wrote.")]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Data = Annotated[
    Path | None, Option(metavar="FILE", help="Samples: .npy, .npz or .csv. Default: generated ones.")
]

Weights = Annotated[
    Path | None, _in(_MODEL, "Weights for an architecture JSON, or newer ones.", metavar="FILE")
]
Name = Annotated[str | None, _in(_MODEL, "The prefix of every symbol. Default: from the file's name.")]
Only = Annotated[Literal["c", "hls"] | None, Option(help="Generate just this.")]
InputFormat = Annotated[
    list[str] | None,
    _in(
        _MODEL,
        "Real value = integer / DIVISOR, as in u8/255. Once, or once per input.",
        metavar="TYPE/DIVISOR",
    ),
]
Logits = Annotated[bool, _in(_MODEL, "End before a final softmax or sigmoid.", "--logits")]
From = Annotated[str | None, _in(_MODEL, "Start at this layer's input.", "--from", metavar="LAYER")]
To = Annotated[str | None, _in(_MODEL, "End at this layer's output.", "--to", metavar="LAYER")]

Calibrate = Annotated[Path | None, _in(_FLOAT, "Samples of the whole model's input.", metavar="FILE")]
WeightBits = Annotated[int, _in(_FLOAT, "From 2 to 16.", metavar="N")]
ActivationBits = Annotated[int, _in(_FLOAT, "From 2 to 16.", metavar="N")]
LayerBits = Annotated[Path | None, _in(_FLOAT, "A TOML file of widths for single layers.", metavar="FILE")]

Cpu = Annotated[
    str, _in(_C, "portable, cortex-m0, cortex-m4, cortex-m55, rv32 or a related core.", metavar="CORE")
]
Optimize = Annotated[Goal, _in(_C, "balanced is the least cycles x (flash + RAM).")]
MaxFlash = Annotated[str | None, _in(_C, "A budget for code and constants, such as 64k.", metavar="BYTES")]
MaxRam = Annotated[str | None, _in(_C, "A budget for arena, inputs, outputs and stack.", metavar="BYTES")]
ConstantTime = Annotated[bool, _in(_C, "Use no kernel that skips zeros.", "--constant-time")]

HlsCycles = Annotated[
    int | None, _in(_FPGA, "Clock cycles per inference. 1 unrolls, and adds Verilog.", metavar="N")
]
HlsInterface = Annotated[Literal["axis", "array"], _in(_FPGA, "AXI-Stream ports, or plain arrays.")]
Part = Annotated[str, _in(_FPGA, "The FPGA.")]
Clock = Annotated[float, _in(_FPGA, "The clock period in nanoseconds.", metavar="NS")]
StageDepth = Annotated[
    int, _in(_FPGA, "Adders per pipeline stage in Verilog. 0 is combinational.", metavar="N")
]
