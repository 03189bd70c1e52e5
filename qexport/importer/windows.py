"""Keras's settings for a sliding window."""

from dataclasses import replace

from qexport.importer.layer import Layer
from qexport.ir.graph import Node
from qexport.ir.window import Pair, Window, as_image


def spatial_rank(layer: Layer) -> int:
    return 1 if "1D" in layer.kind else 2


def image_input(layer: Layer) -> Node:
    """The input of a layer that has "1D" or "2D" in its name."""
    advice = "Train with channels_last."
    layer.options.choice("data_format", "channels_last", advice=advice)
    x = layer.input
    if len(x.shape) != spatial_rank(layer) + 1:
        raise layer.refusal(
            "input shape", x.shape, f"It takes {spatial_rank(layer) + 1} axes after the batch."
        )
    return x


def pair(layer: Layer, key: str, default: object = None) -> Pair:
    """A sequence is an image of one row."""
    rows, columns = (1, *layer.options.integers(key, spatial_rank(layer), default))[-2:]
    return rows, columns


def conv_window(layer: Layer) -> Window:
    return Window(pair(layer, "kernel_size"), pair(layer, "strides", 1), pair(layer, "dilation_rate", 1))


def padded_window(layer: Layer, x: Node, window: Window) -> Window:
    causal = ["causal"] * (spatial_rank(layer) == 1 and "Conv" in layer.kind)
    padding = layer.options.choice("padding", "valid", "same", *causal)
    span, lengths = window.span, as_image(x.shape)[:2]
    layer.check_size(span)
    if padding == "valid":
        if span[0] > lengths[0] or span[1] > lengths[1]:
            raise layer.refusal("input shape", x.shape, "It is smaller than the window.")
        return window
    if padding == "causal":
        return replace(window, pad_before=(0, span[1] - 1))
    rows, columns = (
        max(k - 1 - (n - 1) % s, 0) for n, k, s in zip(lengths, span, window.stride, strict=True)
    )
    before = rows // 2, columns // 2
    return replace(window, pad_before=before, pad_after=(rows - before[0], columns - before[1]))
