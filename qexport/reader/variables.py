"""One layer's stored variables, reduced to the weights that inference uses."""

from itertools import pairwise

import numpy as np

from qexport.errors import QexportError
from qexport.ir.arrays import Array
from qexport.reader.config import PRUNING_WRAPPER, Entry
from qexport.reader.ternary_code import decode_ternary
from qexport.reader.weights import Steps, Stored

_CREATION_ORDER = (
    "kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias", "kernel_scale",
    "gamma", "beta", "moving_mean", "moving_variance",
)  # fmt: skip
"""An `.h5` file lists trainable variables first, so a frozen or int8 kernel comes after its bias."""


def layer_weights(layer: Entry, stored: Stored) -> list[Array]:
    if not all(np.isfinite(array).all() for _, array in stored):
        raise QexportError(
            f"layer {layer.name!r} has NaN or infinite weights. Training has probably diverged."
        )
    if any(path[-1] == "kernel_encoded" for path, _ in stored):
        return _decoded({path[-1]: array for path, array in stored})
    stored = [(path, array) for path, array in stored if not _is_counter(array)]
    if layer.kind == PRUNING_WRAPPER:
        return _unwrapped(stored)
    masks = [array for path, array in stored if _is_mask(path)]
    weights = [(path[-1], array) for path, array in stored if not _is_mask(path)]
    names = {name for name, _ in weights}
    if len(names) == len(weights) and names.issubset(_CREATION_ORDER):
        weights.sort(key=lambda weight: _CREATION_ORDER.index(weight[0]))
    return _masked([array for _, array in weights], masks)


def _is_mask(path: Steps) -> bool:
    return path[-1].endswith("_mask") or "pruning_mask_holder" in path


def _is_counter(array: Array) -> bool:
    return array.ndim == 0 and array.dtype.kind in "iu"


def _decoded(variables: dict[str, Array]) -> list[Array]:
    """Keras-MML's packed form, as ternary codes, any bias, the norm's gain and the codes' scale."""
    rows, columns = map(int, variables["kernel_shape"])
    codes = decode_ternary(variables["kernel_encoded"].tobytes(), rows * columns).reshape(rows, columns)
    return [codes, *(variables[name] for name in ("bias", "0", "kernel_scale") if name in variables)]


def _unwrapped(stored: Stored) -> list[Array]:
    """A pruning wrapper keeps a mask and then a scalar threshold for each weight that it prunes."""
    masks = [array for (_, array), (_, following) in pairwise(stored) if following.ndim == 0]
    inner = [
        array
        for path, array in stored
        if array.ndim and path[0] != "vars" and not path[-1].startswith("mask")
    ]
    return _masked(inner, masks)


def _masked(weights: list[Array], masks: list[Array]) -> list[Array]:
    masked = [w * masks.pop(0) if masks and masks[0].shape == w.shape else w for w in weights]
    if masks:
        raise ValueError("a pruning mask fits no weight")
    return masked
