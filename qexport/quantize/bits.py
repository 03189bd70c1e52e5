"""Bit widths, for the whole model and for single layers."""

import tomllib
from dataclasses import asdict, replace
from pathlib import Path

from qexport.errors import QexportError
from qexport.options import Bits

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
