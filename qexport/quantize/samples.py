"""Calibration samples: which are refused, and how many are used."""

from collections.abc import Sequence

import numpy as np

from qexport.errors import QexportError
from qexport.ir.arrays import Array, Floats
from qexport.ir.graph import Graph, Node

VALUES_PER_TENSOR = 1 << 22
FEWEST_SAMPLES = 16


def checked(graph: Graph[Node], samples: Sequence[Array]) -> list[Array]:
    names = ", ".join(repr(node.layer) for node in graph.inputs)
    if len(samples) != len(graph.inputs):
        raise QexportError(f"calibration data has {len(samples)} arrays, but the model's inputs are {names}.")
    if len({np.shape(values)[:1] for values in samples}) > 1:
        raise QexportError(f"calibration data must have equally many samples for {names}.")
    return [_checked(node, np.asarray(values)) for node, values in zip(graph.inputs, samples, strict=True)]


def thinned(graph: Graph[Node], samples: Sequence[Array]) -> list[Floats]:
    """Evenly spaced samples: as many as keep the largest tensor's batch small in memory."""
    most = max(VALUES_PER_TENSOR // max(node.size for node in graph.nodes), FEWEST_SAMPLES)
    return [values[spread(len(values), most)].astype(np.float64) for values in samples]


def spread(count: int, most: int) -> Array:
    return np.arange(min(count, most)) * count // min(count, most)


def _checked(node: Node, values: Array) -> Array:
    subject = f"calibration data for input {node.layer!r}"
    if values.dtype.kind not in "biuf":
        raise QexportError(f"{subject} holds {values.dtype}, not real numbers.")
    if values.shape[1:] != node.shape or not values.size:
        needed = ", ".join(map(str, ("samples", *node.shape)))
        raise QexportError(f"{subject} has shape {values.shape}, but needs ({needed}).")
    if not (finite := np.isfinite(values).reshape(len(values), -1).all(axis=1)).all():
        raise QexportError(f"{subject} has NaN or infinity, first in sample {finite.argmin()}.")
    if values.min() == values.max():
        raise QexportError(f"{subject} is constant: every value is {values.flat[0]}. Pass real samples.")
    return values
