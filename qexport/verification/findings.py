"""What verification finds."""

from dataclasses import dataclass

import numpy as np

from qexport.ir.arrays import Array


@dataclass(frozen=True)
class Mismatch:
    layer: str
    sample: int
    element: tuple[int, ...]
    expected: float
    actual: float

    @classmethod
    def first(cls, layer: str, expected: Array, actual: Array, differs: Array) -> "Mismatch | None":
        """The first place in a batch where `differs` holds."""
        if not differs.any():
            return None
        place = np.unravel_index(differs.argmax(), differs.shape)
        sample, *element = map(int, place)
        return cls(layer, sample, tuple(element), expected[place].item(), actual[place].item())

    def __str__(self) -> str:
        return (
            f"layer {self.layer!r}, sample {self.sample}, element {list(self.element)}:"
            f" expected {self.expected}, got {self.actual}"
        )


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    summary: str
    mismatch: Mismatch | None = None
    advice: str = ""

    def __str__(self) -> str:
        place = f"First difference: {self.mismatch}." if self.mismatch else ""
        return "\n".join(filter(None, [self.summary, place, self.advice]))


@dataclass(frozen=True)
class Verification:
    checks: list[Check]
    skipped: list[str]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        """So that `assert qexport.verify(...)` can fail."""
        return self.passed
