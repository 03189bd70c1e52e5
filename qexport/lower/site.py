"""The layer that is being lowered: where its tensors and its guarantee are recorded."""

import pickle
from dataclasses import dataclass, field

import numpy as np

from qexport.errors import UnsupportedError
from qexport.ir.arrays import LIMIT, Floats, Ints
from qexport.ir.graph import IntegerOp, Tensor
from qexport.ir.ops import Constant, Conv, Input, Scan
from qexport.ir.program import Guarantee

PRECISION = 12
"""What has no exact grid is kept to this many bits below its signal: about 80 dB."""
PRECISION_BEFORE_QUANTIZER = 20
"""A quantizer turns a small error into a whole step, so what feeds one is kept about as well as float32."""
LEAST_PRECISION = 10
"""Any less, and 60 dB is in doubt."""


class TooPreciseError(UnsupportedError):
    """A value cannot have both its proven range and the precision that it should."""

    def __init__(self, layer: str) -> None:
        advice = (
            "No fewer would keep its error 60 dB down. For float layers, pass --calibrate with samples of the"
            " model's input. Otherwise give a narrower --input-format, or put a quantizer before this layer."
        )
        super().__init__(layer, "value width", "over 63 bits", advice)


@dataclass
class Ledger:
    """What the sites of one graph share."""

    verdicts: dict[str, tuple[Guarantee, str]] = field(default_factory=dict)
    """The guarantee of each layer that is not exact, and why."""
    tensors: dict[tuple[bytes, tuple[Tensor, ...]], Tensor] = field(default_factory=dict)

    def weaken(self, layer: str, level: Guarantee, reason: str) -> None:
        if level < self.verdicts.get(layer, (Guarantee.EXACT,))[0]:
            self.verdicts[layer] = level, reason


@dataclass(frozen=True)
class Site:
    ledger: Ledger
    layer: str
    precision: int = PRECISION

    def emit(self, op: IntegerOp, *inputs: Tensor) -> Tensor:
        """Applies an op. Constants are folded, and what two readers both ask for is made once."""
        if isinstance(op, Input | Scan | Conv):
            return Tensor(op, inputs, self.layer)
        if inputs and all(isinstance(x.op, Constant) for x in inputs):
            Tensor(op, inputs, self.layer)  # Refuses what would overflow.
            op, inputs = Constant(op.evaluate(*(x.op.evaluate() for x in inputs))[0]), ()
        key = pickle.dumps(op), inputs
        if key not in self.ledger.tensors:
            self.ledger.tensors[key] = Tensor(op, inputs, self.layer)
        return self.ledger.tensors[key]

    def weaken(self, level: Guarantee, reason: str) -> None:
        self.ledger.weaken(self.layer, level, reason)

    def integers(self, values: Floats) -> Ints:
        """The nearest integers."""
        if not np.all(abs(values) < LIMIT):
            raise TooPreciseError(self.layer)
        return np.rint(values).astype(np.int64)
