"""How far the quantized model is from the float one, for reports."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qexport.ir.arrays import Floats, Ints
from qexport.ir.ops import Conv
from qexport.ir.program import Program
from qexport.quantize.samples import spread

LEAST_NOISE = 1e-30
TRACED_SAMPLES = 8


@dataclass(frozen=True)
class LayerError:
    """A layer with the scaling, adds and clip that run with it. Errors are shares of the signal's power."""

    name: str
    weight_bits: int | None
    activation_bits: int | None
    added: float
    """Against the float layer on the same, quantized, input."""
    total: float
    """Against the float model."""


def noise(found: Sequence[Floats], expected: Sequence[Floats]) -> float:
    error = sum(np.square(a - b).sum() for a, b in zip(found, expected, strict=True))
    return float(error / max(sum(np.square(b).sum() for b in expected), LEAST_NOISE))


@dataclass(frozen=True, eq=False)
class Trial:
    """The calibration samples as a program's input codes, and the float model's outputs for them."""

    codes: Sequence[Ints]
    expected: Sequence[Floats]
    errors: Sequence[LayerError]
    classifies: bool

    def summary(self, program: Program) -> dict[str, Any]:
        found = [port.real(y) for port, y in zip(program.outputs, program.run(self.codes), strict=True)]
        scores = self.expected[0]
        agreement = float(np.mean(found[0].argmax(axis=-1) == scores.argmax(axis=-1)))
        return {
            "samples": len(scores),
            "signal_to_error_db": _decibels(noise(found, self.expected)),
            "top1_agreement": agreement if self.classifies else None,
            "zero_shares": self._zero_shares(program),
            "layers": [
                {
                    "name": layer.name,
                    "weight_bits": layer.weight_bits,
                    "activation_bits": layer.activation_bits,
                    "added_db": _decibels(layer.added),
                    "total_db": _decibels(layer.total),
                }
                for layer in _by_layer(self.errors)
            ],
        }

    def _zero_shares(self, program: Program) -> dict[str, float]:
        """How much of each layer's input a kernel that skips zeros would skip."""
        chosen = spread(len(self.codes[0]), TRACED_SAMPLES)
        values = program.graph.trace([codes[chosen] for codes in self.codes])
        convs = (node for node in program.graph.nodes if isinstance(node.op, Conv))
        return {node.layer: round(float(np.mean(values[node.inputs[0]] == 0)), 3) for node in convs}


def _by_layer(errors: Sequence[LayerError]) -> list[LayerError]:
    """A separable or recurrent layer has several stages."""
    layers: dict[str, LayerError] = {}
    for error in errors:
        if earlier := layers.get(error.name):
            weight_bits = error.weight_bits or earlier.weight_bits
            error = replace(error, weight_bits=weight_bits, added=earlier.added + error.added)
        layers[error.name] = error
    return list(layers.values())


def _decibels(relative_noise: float) -> float:
    return round(-10 * math.log10(max(relative_noise, LEAST_NOISE)), 1)
