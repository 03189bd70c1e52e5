"""Max, average and global pooling."""

import numpy as np

from qexport.importer.activations import activation, quantize
from qexport.importer.layer import Importer, Layer
from qexport.importer.windows import image_input, padded_window, pair, spatial_rank
from qexport.ir.graph import Node
from qexport.ir.ops import MaxPool, SumPool
from qexport.ir.window import Window, as_image


def _pool(layer: Layer, x: Node, window: Window, is_global: bool) -> Node:
    if "Max" in layer.kind:
        return layer.emit(MaxPool(window), x)
    sums = layer.emit(SumPool(window), x)
    # Keras divides by the pixels inside the image, so windows at a padded edge have their own divisor.
    counts = _pixels_inside(x, window).reshape(*sums.shape[:-1], 1)
    counts = counts.max() if counts.min() == counts.max() else counts
    factor = quantize(layer, "average_quantizer", np.array([1 / window.taps], np.float32))
    if factor is None:
        return layer.affine(sums, 1 / counts)
    # Unless global, QKeras averages x * taps and multiplies that by the quantized 1 / taps.
    divides = not is_global and window.taps.bit_count() > 1
    inexact = "a float32 division by the window's size" if divides else factor.inexact
    return layer.affine(sums, factor.values.item() * window.taps / counts, inexact=inexact)


def _pixels_inside(x: Node, window: Window) -> np.ndarray:
    lengths = []
    for axis, (length, positions) in enumerate(
        zip(as_image(x.shape), window.positions(x.shape), strict=False)
    ):
        starts = np.arange(positions) * window.stride[axis] - window.pad_before[axis]
        lengths.append(np.minimum(starts + window.size[axis], length) - np.maximum(starts, 0))
    return np.outer(*lengths)


def _windowed(layer: Layer) -> Node:
    x = image_input(layer)
    size = pair(layer, "pool_size", 2)
    window = padded_window(layer, x, size, pair(layer, "strides", size[-spatial_rank(layer) :]))
    return activation(layer)(_pool(layer, x, window, is_global=False))


def _global(layer: Layer) -> Node:
    x = image_input(layer)
    y = _pool(layer, x, Window(as_image(x.shape)[:2]), is_global=True)
    return activation(layer)(y if layer.options.flag("keepdims") else layer.reshape(y, (x.channels,)))


_PLAIN = ["MaxPooling1D", "MaxPooling2D", "AveragePooling1D", "AveragePooling2D"]

LAYERS: dict[str, Importer] = {
    **dict.fromkeys([*_PLAIN, "QAveragePooling2D"], _windowed),
    **dict.fromkeys([*(f"Global{kind}" for kind in _PLAIN), "QGlobalAveragePooling2D"], _global),
}
