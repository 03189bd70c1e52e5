"""Instructions per MAC for single layers of many kinds. Rewrites that table in docs/performance.md.

python benchmarks/layer_shapes.py
"""

import tempfile

import keras
import qkeras as q
from performance_page import CORES, replace_table

import qexport


def weights(bits):
    return q.quantized_bits(bits, 0, 1)


def conv(filters, size, bits=8, **options):
    return q.QConv2D(filters, size, kernel_quantizer=weights(bits), use_bias=False, **options)


def depthwise(size, **options):
    return q.QDepthwiseConv2D(size, depthwise_quantizer=weights(8), use_bias=False, **options)


def dense(units, quantizer):
    return q.QDense(units, kernel_quantizer=quantizer, use_bias=False)


def lstm(units):
    quantizers = {
        f"{part}_quantizer": "quantized_bits(6, 0, 1, alpha=1)"
        for part in ("kernel", "recurrent", "bias", "state")
    }
    return q.QLSTM(
        units, activation="quantized_tanh(6)", recurrent_activation="quantized_sigmoid(6)", **quantizers
    )


def cases():
    """By name: the input's shape, its format, the layer, and the bits of its output."""
    same, image = {"padding": "same"}, (16, 16)
    transposed = q.QConv2DTranspose(8, 3, strides=2, kernel_quantizer=weights(8), use_bias=False, **same)
    sequence = q.QConv1D(20, 5, kernel_quantizer=weights(8), use_bias=False)
    return {
        "3x3, 16 to 16": ((*image, 16), "u8/256", conv(16, 3, **same), 8),
        "3x3, 13 to 19": ((15, 17, 13), "u8/256", conv(19, 3, **same), 8),
        "3x3, 13 to 19, 4 bits": ((15, 17, 13), "u4/16", conv(19, 3, bits=4, **same), 4),
        "3x3, 16 to 16, 16 bits": ((*image, 16), "u16/65536", conv(16, 3, bits=16, **same), 16),
        "3x3, 1 to 16": ((*image, 1), "u8/256", conv(16, 3), 8),
        "3x3, 1 to 16, the wide default input": ((*image, 1), None, conv(16, 3), 8),
        "3x3, stride 2, 16 to 32": ((*image, 16), "u8/256", conv(32, 3, strides=2, **same), 8),
        "3x3, dilation 2, 16 to 16": ((*image, 16), "u8/256", conv(16, 3, dilation_rate=2), 8),
        "3x3 transposed, stride 2, 16 to 8": ((8, 8, 16), "u8/256", transposed, 8),
        "5x5, 3 to 12": ((*image, 3), "u8/256", conv(12, 5), 8),
        "1x1, 37 to 50": ((7, 7, 37), "s8/128", conv(50, 1), 8),
        "depthwise 3x3, 24": ((*image, 24), "u8/256", depthwise(3, **same), 8),
        "depthwise 5x5, stride 2, 21": ((*image, 21), "u8/256", depthwise(5, strides=2, **same), 8),
        "1-D, 5 taps, 9 to 20": ((100, 9), "s8/128", sequence, 8),
        "dense, 301 to 77": ((301,), "s8/128", dense(77, weights(8)), 8),
        "dense, 301 to 77, the wide default input": ((301,), None, dense(77, weights(8)), 8),
        "dense, 301 to 77, powers of two": ((301,), "u4/16", dense(77, q.quantized_po2(4, 1)), 4),
        "dense, 301 to 77, ternary": ((301,), "s8/128", dense(77, q.ternary()), 8),
        "dense, 512 to 128, binary": ((512,), "u1/1", dense(128, q.binary(alpha=1)), 1),
        "LSTM, 20 steps, 12 to 32, 6 bits": ((20, 12), "s8/128", lstm(32), 6),
    }


def per_mac(shape, input_format, layer, bits):
    model = keras.Sequential([keras.Input(shape), layer, q.QActivation(f"quantized_relu({bits}, 2)")])
    for core in CORES:
        with tempfile.TemporaryDirectory() as folder:
            qexport.build(model, folder, input_format=input_format, only="c", cpu=core, optimize="speed")
            macs = sum(sum(facts.operations.values()) for facts in qexport.inspect(folder).layers)
            result = qexport.bench(folder)
        assert result.passed
        yield f"{result.c.instructions.worst / macs:.2f}"


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    rows = {}
    for name, case in cases().items():
        rows[name] = list(per_mac(*case))
        print(name, *rows[name], flush=True)
    replace_table("shapes", ["layer", *CORES.values()], rows)
