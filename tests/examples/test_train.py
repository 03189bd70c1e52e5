"""The training script makes models like the committed ones."""

import importlib.util
import runpy

import numpy as np
import pytest

import qexport
from tests.support.examples import DIGITS, EXAMPLES
from tests.support.tools import need_module

need_module("qkeras")

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Even though the `tf.config")

SCRIPT = runpy.run_path(EXAMPLES / "train.py")
PIXELS, LABELS = (np.load(DIGITS)["x"] * 256).astype(np.uint8), np.load(DIGITS)["labels"]

# Keras-MML pins an older NumPy, so the test requirements leave it out.
MODELS = [name for name in SCRIPT["RECIPES"] if "mml" not in name or importlib.util.find_spec("keras_mml")]


@pytest.fixture(autouse=True)
def eagerly():
    """For a few steps, tracing a graph takes longer than the training."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def architecture(built_folder):
    return [(layer.kind, layer.shape) for layer in qexport.inspect(built_folder).layers]


@pytest.mark.parametrize("name", MODELS)
def test_a_trained_model_compiles_like_the_committed_one(name, tmp_path):
    np.savez(tmp_path / "mnist.npz", x=PIXELS, labels=LABELS)
    SCRIPT["main"](["--only", name, "--data", f"{tmp_path}/mnist.npz", "--digits", "2", "-o", str(tmp_path)])

    settings = {"only": "c", "input_format": "u8/256"}
    if name in ("float_conv_autoencoder.h5", "dense_autoencoder.keras"):
        settings["calibrate"] = PIXELS[:16] / 256
    new = qexport.build(tmp_path / name, tmp_path / "new", **settings)
    old = qexport.build(EXAMPLES / "models" / name, tmp_path / "old", **settings)

    assert new.manifest["guarantee"] == old.manifest["guarantee"]
    assert architecture(tmp_path / "new") == architecture(tmp_path / "old")
    assert qexport.verify(tmp_path / "new", PIXELS[:4] / 256, model=tmp_path / name).passed


def test_without_a_file_it_trains_on_the_digits_of_keras(tmp_path, monkeypatch):
    monkeypatch.setattr(keras.datasets.mnist, "load_data", lambda: ((PIXELS, LABELS), None))
    SCRIPT["main"](["--only", "ternary_mlp.h5", "--digits", "1", "-o", str(tmp_path)])

    # It has seen nothing but the first digit.
    model = keras.saving.load_model(tmp_path / "ternary_mlp.h5", compile=False)
    assert model.get_layer("dense2").bias.numpy().argmax() == LABELS[0]


def test_scaled_pixels_are_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        SCRIPT["main"](["--data", str(DIGITS), "-o", str(tmp_path)])
    assert "raw uint8 pixels" in capsys.readouterr().err
