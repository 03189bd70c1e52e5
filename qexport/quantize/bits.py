"""Bit widths, for the whole model and for single layers."""

import tomllib
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path

from qexport.errors import QexportError
from qexport.ir.graph import Node
from qexport.options import Bits, QuantizeOptions
from qexport.quantize.names import layers_named
from qexport.real.model import RealModel
from qexport.real.ops import Linear

WIDTHS = range(2, 17)


def read_layer_bits(path: Path, default: Bits) -> dict[str, Bits]:
    """Reads a TOML file with a table per layer, which sets `weights`, `activations` or both."""
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise QexportError(f"cannot read bit widths from {path}: {error}") from None
    for layer, table in tables.items():
        if not isinstance(table, dict):
            raise QexportError(f"{path}: {layer!r} must be a table: [{layer}], then a line like weights = 4.")
        if unknown := sorted(table.keys() - asdict(default).keys()):
            raise QexportError(
                f"{path}: layer {layer!r} has the unknown setting {unknown[0]!r}. Use weights or activations."
            )
    return {layer: replace(default, **table) for layer, table in tables.items()}


class Widths:
    """The bits that each node of one model is to get."""

    def __init__(self, model: RealModel, options: QuantizeOptions) -> None:
        self.default = _checked(options.bits, "the model")
        self._by_layer: dict[str, Bits] = {}
        named = {name: layers_named(model, name, "bit widths") for name in options.layer_bits}
        trained = {
            node.layer for node in model.graph.nodes if isinstance(node.op, Linear) and node.op.quantized
        }
        for name in sorted(
            named, key=lambda name: -len(named[name])
        ):  # A layer outranks the model around it.
            bits = _checked(options.layer_bits[name], f"layer {name!r}")
            if named[name] <= trained and bits.weights != self.default.weights:
                raise QexportError(
                    f"layer {name!r} was quantized in training, and keeps its weights as they are."
                )
            self._by_layer |= dict.fromkeys(named[name], bits)

    def of(self, nodes: Iterable[Node]) -> Bits:
        """For nodes that run as one: each width from the last layer that sets its own."""
        chosen = asdict(self.default)
        for node in nodes:
            own = asdict(self._by_layer.get(node.layer, self.default))
            chosen |= own.items() - asdict(self.default).items()
        return Bits(**chosen)


def _checked(bits: Bits, owner: str) -> Bits:
    for setting, width in asdict(bits).items():
        if not isinstance(width, int) or width not in WIDTHS:
            raise QexportError(f"{owner}: {setting} = {width!r} is not a width of 2 to 16 bits.")
    return bits
