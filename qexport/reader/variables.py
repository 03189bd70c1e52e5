"""One layer's stored variables, reduced to the weights that inference uses."""

from itertools import pairwise

import numpy as np

from qexport.errors import QexportError
from qexport.ir.arrays import Array
from qexport.reader.config import PRUNING_WRAPPER, Entry
from qexport.reader.ternary_code import decode_ternary
from qexport.reader.weights import Stored


def layer_weights(layer: Entry, stored: Stored) -> list[Array]:
    if not all(np.isfinite(array).all() for _, array in stored):
        raise QexportError(
            f"layer {layer.name!r} has NaN or infinite weights. Training has probably diverged."
        )
    if any(path[-1] == "kernel_encoded" for path, _ in stored):
        return _decoded({path[-1]: array for path, array in stored})
    stored = [(path, array) for path, array in stored if not _is_bookkeeping(path, array)]
    # An int8 kernel is not trainable, so `.h5` lists it after the bias.
    stored.sort(key=lambda item: item[1].dtype != np.int8)
    if layer.kind == PRUNING_WRAPPER:
        return _unwrapped(stored)
    is_mask = [path[-1].endswith("_mask") or "pruning_mask_holder" in path for path, _ in stored]
    masks = [array for (_, array), mask in zip(stored, is_mask, strict=True) if mask]
    return _masked([array for (_, array), mask in zip(stored, is_mask, strict=True) if not mask], masks)


def _is_bookkeeping(path: tuple[str, ...], array: Array) -> bool:
    return (array.ndim == 0 and array.dtype.kind in "iu") or "seed_generator" in path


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
