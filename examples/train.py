"""Train the example models on MNIST.

A rerun gives like models, not the same bytes as those in examples/models.
Each function imports the library that it needs, so the others may be missing.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from keras import layers


def shifted(pixels: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each digit in 12 positions. MNIST's margins are almost always blank, so rolling is shifting."""
    shifts = [(down, right) for down in (-1, 0, 1) for right in (-2, -1, 0, 1)]
    return np.concatenate([np.roll(pixels, shift, axis=(1, 2)) for shift in shifts]), np.tile(labels, 12)


def four_bits() -> dict[str, object]:
    """The quantizers of a layer with 4-bit weights and biases."""
    from qkeras import quantized_bits

    return {
        "kernel_quantizer": quantized_bits(4, 0, 1, alpha="auto_po2"),
        "bias_quantizer": quantized_bits(4, 0, 1),
    }


def ternary_mlp(pixels: np.ndarray, labels: np.ndarray) -> keras.Model:
    from qkeras import QActivation, QDense, quantized_relu, ternary

    inputs = keras.Input((784,), name="input")
    x = QActivation(quantized_relu(4), name="act_i")(inputs)
    x = QDense(100, **four_bits() | {"kernel_quantizer": ternary(alpha="auto_po2")}, name="dense0")(x)
    x = QActivation(quantized_relu(2), name="act0")(x)
    x = QDense(10, **four_bits(), name="dense2")(x)
    model = keras.Model(inputs, layers.Activation("softmax", name="softmax")(x))

    pixels, labels = shifted(pixels, labels)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(pixels.reshape(-1, 784) / 255, labels, batch_size=32, epochs=1, verbose=2)
    return model


def qconv_autoencoder(pixels: np.ndarray, labels: np.ndarray) -> keras.Model:
    from qkeras import QActivation, QConv2D, QConv2DTranspose, quantized_relu

    inputs = x = keras.Input((28, 28, 1), name="autoencoder_input")
    for half, convolution, widths in [("enc", QConv2D, (32, 16, 8)), ("dec", QConv2DTranspose, (8, 16, 32))]:
        for index, filters in enumerate(widths, 1):
            x = convolution(filters, (3, 3), **four_bits(), name=f"qconv_{half}_{index}")(x)
            x = QActivation(quantized_relu(4), name=f"qact_{half}_{index}")(x)
    x = QConv2D(1, (3, 3), padding="same", **four_bits(), name="qconv_final")(x)
    model = keras.Model(inputs, layers.Activation("sigmoid", name="sigmoid_reconstruction")(x))

    images = pixels[..., None] / 256
    model.compile("adam", "binary_crossentropy")
    model.fit(images, images, batch_size=16, epochs=1, verbose=2)
    return model


def mml_mlp(pixels: np.ndarray, labels: np.ndarray) -> keras.Model:
    from keras_mml.layers import DenseMML

    hidden = [DenseMML(256) for _ in range(3)]
    model = keras.Sequential([keras.Input((28, 28)), layers.Flatten(), *hidden, layers.Dense(10, "softmax")])

    pixels, labels = shifted(pixels, labels)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(pixels / 255, labels, batch_size=128, epochs=3, verbose=2)
    return model


def float_conv_autoencoder(pixels: np.ndarray, labels: np.ndarray) -> keras.Model:
    inputs = x = keras.Input((28, 28, 1))
    for filters in (16, 8, 8):
        x = layers.Conv2D(filters, 3, padding="same", activation="relu")(x)
        x = layers.MaxPooling2D(padding="same")(x)
    # Pooling rounded 7 up to 4; one unpadded convolution brings 16 back to 14.
    for filters, padding in [(8, "same"), (8, "same"), (16, "valid")]:
        x = layers.Conv2D(filters, 3, padding=padding, activation="relu")(x)
        x = layers.UpSampling2D()(x)
    model = keras.Model(inputs, layers.Conv2D(1, 3, padding="same", activation="sigmoid")(x))

    images = pixels[..., None] / 255
    model.compile(keras.optimizers.Adam(3e-3), "binary_crossentropy")
    model.fit(images, images, batch_size=32, epochs=5, verbose=2)
    return model


def dense_autoencoder(pixels: np.ndarray, labels: np.ndarray) -> keras.Model:
    def relu_layers(*widths: int) -> list[keras.Layer]:
        return [layers.Dense(units, "relu") for units in widths]

    encoder = keras.Sequential(relu_layers(256, 64, 32), name="encoder")
    decoder = keras.Sequential([*relu_layers(64, 256), layers.Dense(784, "sigmoid")], name="decoder")
    inputs = keras.Input((784,))
    model = keras.Model(inputs, decoder(encoder(inputs)), name="autoencoder")

    clean = shifted(pixels, labels)[0].reshape(-1, 784) / 255
    noise = 0.3 * np.random.default_rng(0).random(clean.shape, np.float32)
    noisy = np.rint((clean + noise).clip(0, 1) * 255) / 255
    model.compile("adam", "mse")
    model.fit(noisy, clean, batch_size=64, epochs=2, verbose=2)
    return model


RECIPES = {
    "ternary_mlp.h5": ternary_mlp,
    "qconv_autoencoder.h5": qconv_autoencoder,
    "mml_mlp.keras": mml_mlp,
    "float_conv_autoencoder.h5": float_conv_autoencoder,
    "dense_autoencoder.keras": dense_autoencoder,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=RECIPES, default=RECIPES, metavar="FILE", help="%(choices)s"
    )
    parser.add_argument(
        "--data", help="an .npz file with x (N x 28 x 28, uint8) and labels (default: download)"
    )
    parser.add_argument("--digits", type=int, default=5000, help="how many to use (default: %(default)s)")
    parser.add_argument("-o", "--output", type=Path, default="out/models", help="the folder to write")
    options = parser.parse_args(arguments)

    if options.data:
        data = np.load(options.data)
        if not {"x", "labels"} <= set(data) or data["x"].dtype != np.uint8:
            parser.error(f"{options.data} needs the arrays x, of raw uint8 pixels, and labels")
        pixels, labels = data["x"], data["labels"]
    else:
        (pixels, labels), _ = keras.datasets.mnist.load_data()

    options.output.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        keras.utils.clear_session()  # Layers are numbered from zero again.
        keras.utils.set_random_seed(0)
        model = RECIPES[name](pixels[: options.digits].astype(np.float32), labels[: options.digits])
        model.save(options.output / name)
        print(f"Wrote {options.output / name}")


if __name__ == "__main__":
    main()
