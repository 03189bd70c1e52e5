"""Layers that move values, and those that do nothing at inference."""

import math

import numpy as np

from qexport.importer.layer import Importer, Layer
from qexport.importer.windows import image_input, spatial_rank
from qexport.ir.arrays import Shape
from qexport.ir.graph import Node
from qexport.ir.ops import Pad

TRAINING_ONLY = [
    "Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout", "GaussianNoise",
    "ActivityRegularization", "RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom",
    "RandomContrast", "RandomBrightness",
]  # fmt: skip


def _training_only(layer: Layer) -> Node:
    layer.options.ignore(*layer.options)
    layer.weights.clear()
    return layer.input


def _flatten(layer: Layer) -> Node:
    x = layer.input
    if layer.options.choice("data_format", "channels_last", "channels_first") == "channels_first":
        return layer.view(x, lambda sample: np.moveaxis(sample, 0, -1), (x.size,))
    return layer.reshape(x, (x.size,))


def _reshape(layer: Layer) -> Node:
    shape = layer.options.integers("target_shape", None, low=-1)
    rest = layer.input.size // max(abs(math.prod(shape)), 1)
    return layer.reshape(layer.input, tuple(rest if size == -1 else size for size in shape))


def _permute(layer: Layer) -> Node:
    order = layer.options.axes("dims", len(layer.input.shape), default=None)
    return layer.view(layer.input, lambda sample: sample.transpose(order))


def _repeat_vector(layer: Layer) -> Node:
    return layer.broadcast(layer.input, (layer.options.integer("n"), *layer.input.shape))


def _upsampling(layer: Layer) -> Node:
    x = image_input(layer)
    layer.options.choice("interpolation", "nearest", advice="Use 'nearest', or a transposed convolution.")
    factors = (*layer.options.integers("size", spatial_rank(layer), 2), 1)
    single = [n for size in x.shape for n in (size, 1)]
    repeated = [n for both in zip(x.shape, factors, strict=True) for n in both]
    shape = tuple(size * factor for size, factor in zip(x.shape, factors, strict=True))
    return layer.view(x, lambda sample: np.broadcast_to(sample.reshape(single), repeated), shape)


def _margins(layer: Layer, key: str) -> tuple[Shape, Shape]:
    """Before and after each axis. Keras saves both for each spatial axis."""
    margins = layer.options.array(key)
    if margins.size != 2 * spatial_rank(layer) or (margins < 0).any() or (margins % 1).any():
        raise layer.options.refusal(key, "Use two whole numbers of zero or more for each axis.")
    before, after = ((*map(int, side), 0) for side in margins.reshape(-1, 2).T)
    return before, after


def _zero_padding(layer: Layer) -> Node:
    return layer.emit(Pad(*_margins(layer, "padding")), image_input(layer))


def _cropping(layer: Layer) -> Node:
    kept = tuple(
        slice(before, -after or None) for before, after in zip(*_margins(layer, "cropping"), strict=True)
    )
    return layer.view(image_input(layer), lambda sample: sample[kept])


LAYERS: dict[str, Importer] = {
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Permute": _permute,
    "RepeatVector": _repeat_vector,
    **dict.fromkeys(["UpSampling1D", "UpSampling2D"], _upsampling),
    **dict.fromkeys(["ZeroPadding1D", "ZeroPadding2D"], _zero_padding),
    **dict.fromkeys(["Cropping1D", "Cropping2D"], _cropping),
    "Identity": lambda layer: layer.input,
    **dict.fromkeys(TRAINING_ONLY, _training_only),
}
