"""Post-training quantization, and building part of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from qexport.errors import QexportError
from qexport.ir.arrays import Array
from qexport.ir.program import Program
from qexport.lower import InputFormat
from qexport.options import QuantizeOptions
from qexport.quantize.bits import read_layer_bits
from qexport.quantize.cut import without_probabilities
from qexport.real.model import RealModel

__all__ = ["Prepared", "prepare", "read_layer_bits"]


@dataclass(frozen=True)
class Prepared:
    """What lowering needs."""

    model: RealModel
    formats: Sequence[InputFormat | None]
    approximated: frozenset[str] = frozenset()

    def measured(self, program: Program) -> Program:
        """The lowered program, with its error on the calibration samples in its notes."""
        return program


def prepare(
    model: RealModel,
    formats: Sequence[InputFormat | None],
    samples: Sequence[Array] | None,
    options: QuantizeOptions,
    *,
    first: str | None = None,
    last: str | None = None,
    logits: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Prepared:
    if samples is not None or first or last:
        raise QexportError("calibration and cutting are not available yet")
    return Prepared(without_probabilities(model) if logits else model, formats)
