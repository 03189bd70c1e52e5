"""Dense layers and convolutions: plain, QKeras and Larq, with or without a folded BatchNorm."""

from dataclasses import dataclass, replace

import numpy as np

from qexport.importer.activations import activation, quantize
from qexport.importer.layer import Importer, Layer
from qexport.importer.normalization import BatchNorm
from qexport.importer.windows import image_input, padded_window, pair, spatial_rank
from qexport.ir.arrays import Array, Floats
from qexport.ir.graph import Node
from qexport.ir.ops import Conv
from qexport.ir.window import Window
from qexport.real.ops import Linear

DENSE = ["Dense", "QDense", "QDenseBatchnorm", "QuantDense"]

_RSQRT_ERROR = np.float32(2.0**-22)


@dataclass(frozen=True, eq=False)
class Parameter:
    """A kernel or a bias, after its quantizer if it has one."""

    values: Floats
    quantized: bool
    inexact: str

    @classmethod
    def of(cls, layer: Layer, key: str, weights: Array) -> "Parameter":
        quantized = quantize(layer, key, weights, is_kernel=key != "bias_quantizer")
        if quantized is None:
            return cls(weights.astype(np.float64), False, "")
        return cls(quantized.values, True, quantized.inexact)


def stored_bias(layer: Layer, *shape: int) -> Array | None:
    layer.options.ignore("bias_quantizer", "kernel_pruner")
    return layer.weight("bias", *shape) if layer.options.flag("use_bias", True) else None


def read_bias(layer: Layer, *shape: int) -> Parameter | None:
    bias = stored_bias(layer, *shape)
    return None if bias is None else Parameter.of(layer, "bias_quantizer", bias)


def add_bias(layer: Layer, x: Node, bias: Parameter | None, *kernels: Parameter) -> Node:
    """The bias's node also carries any doubt about the kernels."""
    inexact = next((p.inexact for p in (*kernels, bias) if p and p.inexact), "")
    return layer.affine(x, offset=bias.values if bias else 0.0, inexact=inexact) if bias or inexact else x


def apply_kernel(layer: Layer, x: Node, kernel: Parameter, window: Window, groups: int = 1) -> Node:
    weights = kernel.values.reshape(*window.size, x.channels // groups, -1)
    pad_value = layer.options.integer("pad_values", 0, low=-1, high=1)
    conv = Conv(weights, window, groups, pad_value if window.padded else 0)
    return layer.emit(Linear(conv, kernel.quantized), x)


def _kernel_and_bias(
    layer: Layer, key: str, kernel: Array, outputs: int
) -> tuple[Parameter, Parameter | None]:
    if not layer.kind.endswith("Batchnorm"):
        return Parameter.of(layer, key, kernel), read_bias(layer, outputs)
    layer.options.ignore("ema_freeze_delay", "folding_mode", "axis")
    bias = stored_bias(layer, outputs)
    norm = BatchNorm.read(layer, (outputs,))
    centred = (np.float32(0) if bias is None else bias) - norm.mean
    gain = 1 / np.sqrt(norm.variance + np.float32(norm.epsilon)) * norm.gamma
    # A depthwise kernel's outputs are its last two axes.
    shape = kernel.shape[-2:] if key == "depthwise_quantizer" else (outputs,)
    folds = [
        (
            Parameter.of(layer, key, g.reshape(shape) * kernel),
            Parameter.of(layer, "bias_quantizer", g * centred + norm.beta),
        )
        for g in (gain, gain * (1 - _RSQRT_ERROR), gain * (1 + _RSQRT_ERROR))
    ]
    weights, offsets = folds[0]
    if not all(
        np.array_equal(a.values, b.values) for fold in folds[1:] for a, b in zip(folds[0], fold, strict=True)
    ):
        offsets = replace(offsets, inexact="a folded weight that depends on float32's square root")
    return weights, offsets


def _conv_window(layer: Layer, x: Node) -> Window:
    size, stride, dilation = (
        pair(layer, "kernel_size"),
        pair(layer, "strides", 1),
        pair(layer, "dilation_rate", 1),
    )
    return padded_window(layer, x, size, stride, dilation)


def stored_kernel(layer: Layer, window: Window, *channels: int) -> Array:
    return layer.weight("kernel", *window.size[-spatial_rank(layer) :], *channels)


def _dense(layer: Layer) -> Node:
    x = activation(layer, "input_quantizer")(layer.input)
    units = layer.options.integer("units")
    kernel, bias = _kernel_and_bias(
        layer, "kernel_quantizer", layer.weight("kernel", x.channels, units), units
    )
    return activation(layer)(add_bias(layer, apply_kernel(layer, x, kernel, Window()), bias, kernel))


def _conv(layer: Layer) -> Node:
    x = activation(layer, "input_quantizer")(image_input(layer))
    window = _conv_window(layer, x)
    filters, groups = layer.options.integer("filters"), layer.options.integer("groups", 1)
    if x.channels % groups or filters % groups:
        raise layer.options.refusal("groups", f"It must divide {x.channels} channels and {filters} filters.")
    stored = stored_kernel(layer, window, x.channels // groups, filters)
    kernel, bias = _kernel_and_bias(layer, "kernel_quantizer", stored, filters)
    if layer.options.get("mask") is not None and layer.kind == "QConv2D":
        kernel = replace(
            kernel, values=kernel.values * layer.options.array("mask").reshape(*window.size, 1, 1)
        )
    return activation(layer)(add_bias(layer, apply_kernel(layer, x, kernel, window, groups), bias, kernel))


def _depthwise_parts(layer: Layer) -> tuple[Node, Window, Array]:
    x = activation(layer, "input_quantizer")(image_input(layer))
    window = _conv_window(layer, x)
    layer.options.choice("groups", 1)
    return x, window, stored_kernel(layer, window, x.channels, layer.options.integer("depth_multiplier", 1))


def _depthwise(layer: Layer) -> Node:
    x, window, stored = _depthwise_parts(layer)
    kernel, bias = _kernel_and_bias(layer, "depthwise_quantizer", stored, x.channels * stored.shape[-1])
    return activation(layer)(
        add_bias(layer, apply_kernel(layer, x, kernel, window, x.channels), bias, kernel)
    )


def _separable(layer: Layer) -> Node:
    x, window, stored = _depthwise_parts(layer)
    filters = layer.options.integer("filters")
    mixing = stored_kernel(layer, Window(), x.channels * stored.shape[-1], filters)
    if layer.kind == "QSeparableConv1D":  # It quantizes its kernels as 2-D ones, which moves scale_axis.
        stored, mixing = stored[None], mixing[None]
    depthwise = Parameter.of(layer, "depthwise_quantizer", stored)
    pointwise = Parameter.of(layer, "pointwise_quantizer", mixing)
    y = apply_kernel(layer, apply_kernel(layer, x, depthwise, window, x.channels), pointwise, Window())
    return activation(layer)(add_bias(layer, y, read_bias(layer, filters), depthwise, pointwise))


LAYERS: dict[str, Importer] = {
    **dict.fromkeys(DENSE, _dense),
    **dict.fromkeys(["Conv1D", "QConv1D", "QuantConv1D"], _conv),
    **dict.fromkeys(["Conv2D", "QConv2D", "QConv2DBatchnorm", "QuantConv2D"], _conv),
    **dict.fromkeys(["DepthwiseConv1D", "DepthwiseConv2D", "QuantDepthwiseConv2D"], _depthwise),
    **dict.fromkeys(["QDepthwiseConv2D", "QDepthwiseConv2DBatchnorm"], _depthwise),
    **dict.fromkeys(["SeparableConv1D", "QSeparableConv1D", "QuantSeparableConv1D"], _separable),
    **dict.fromkeys(["SeparableConv2D", "QSeparableConv2D", "QuantSeparableConv2D"], _separable),
}
