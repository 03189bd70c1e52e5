"""The example models and digits that the repository carries."""

from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[2] / "examples"
MLP = EXAMPLES / "models/ternary_mlp.h5"
AUTOENCODER = EXAMPLES / "models/qconv_autoencoder.h5"
FLOAT_AUTOENCODER = EXAMPLES / "models/float_conv_autoencoder.h5"
DIGITS = EXAMPLES / "digits.npz"


def digits(count):
    return np.load(DIGITS)["x"][:count]
