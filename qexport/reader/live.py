"""A model in memory. It takes the path of a saved one, plus the settings that saving drops."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from qexport.errors import QexportError
from qexport.reader.config import MODELS, class_of
from qexport.reader.files import Contents, json_contents
from qexport.reader.weights import Steps, Stored, WeightsByName

_UNSAVED = ("scale_axis", "elements_per_scale", "min_po2_exponent", "max_po2_exponent", "is_quantized_clip")


def read_live(model: Any) -> Contents:
    if not hasattr(model, "to_json"):
        raise QexportError(f"expected a Keras model or the path of one, got a {type(model).__name__}.")
    contents = json_contents(model.to_json(), WeightsByName(list(_variables(model, ()))))
    _restore_settings(contents.architecture, model)
    return contents


def _variables(layer: Any, path: Steps) -> Iterator[tuple[Steps, Any]]:
    if hasattr(layer, "layers"):
        for inner in dict.fromkeys(layer.layers):
            yield from _variables(inner, (*path, inner.name))
    else:
        yield from (((*path, *steps), array) for steps, array in _own_variables(layer))


def _own_variables(layer: Any) -> Stored:
    return [(tuple(w.name.partition(":")[0].split("/")), np.asarray(w.numpy())) for w in layer.weights]


def _restore_settings(serialized: Any, layer: Any) -> None:
    config = serialized["config"]
    if class_of(serialized) in MODELS:
        layers = {inner.name: inner for inner in layer.layers}
        for entry in config["layers"]:
            if entry["config"].get("name") in layers:
                _restore_settings(entry, layers[entry["config"]["name"]])
        return
    for key, value in config.items():
        if not isinstance(value, dict):
            continue
        if key in ("layer", "backward_layer", "cell"):
            _restore_settings(
                value, getattr(layer, "forward_layer", layer.layer) if key == "layer" else getattr(layer, key)
            )
        elif key.endswith(("quantizer", "activation")) and isinstance(value.get("config"), dict):
            owner = getattr(layer, "cell", layer)
            value["config"] |= _unsaved(getattr(owner, f"{key}_internal", None) or getattr(owner, key))


def _unsaved(quantizer: Any) -> dict[str, Any]:
    settings = {key: getattr(quantizer, key) for key in _UNSAVED if hasattr(quantizer, key)}
    if sigmoid := getattr(sys.modules[type(quantizer).__module__], "_sigmoid", None):
        settings["internal_sigmoid"] = sigmoid.__name__
    return settings
