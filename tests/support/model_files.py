"""Model files written by hand, for input that Keras would never save."""

import json

import h5py
import numpy as np
import pytest

from qexport.errors import QexportError
from tests.support.real_graphs import imported


def entry(kind, name="it", **config):
    return {"class_name": kind, "config": {"name": name, "trainable": True, **config}}


def sequential(*layers, shape=(2,)):
    first = entry("InputLayer", "x", batch_shape=[None, *shape])
    return {"class_name": "Sequential", "config": {"name": "model", "layers": [first, *layers]}}


def write_h5(path, architecture, **weights):
    """`weights` maps a layer's name to its arrays."""
    with h5py.File(path, "w") as file:
        file.attrs.update(model_config=json.dumps(architecture), keras_version="3.0.0")
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = list(weights)
        for name, arrays in weights.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = [f"w{i}" for i in range(len(arrays))]
            for i, array in enumerate(arrays):
                group[f"w{i}"] = np.asarray(array, np.float32)
    return path


def refusal(model, weights=None):
    with pytest.raises(QexportError) as caught:
        imported(model, weights)
    return str(caught.value)
