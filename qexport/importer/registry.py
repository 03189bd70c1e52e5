"""Which function imports which kind of layer."""

from qexport.importer import (
    activations,
    linear,
    merging,
    normalization,
    pooling,
    recurrent,
    row_scaled,
    shaping,
    transposed,
)
from qexport.importer.layer import INT8_DENSE, Importer, Layer

_MODULES = (activations, linear, merging, normalization, pooling, recurrent, row_scaled, shaping, transposed)

LAYERS: dict[str, Importer] = {
    kind: function for module in _MODULES for kind, function in module.LAYERS.items()
}


def importer_of(layer: Layer) -> Importer:
    if (layer.kind, layer.policy) == INT8_DENSE:
        return row_scaled.int8_dense
    if layer.kind in LAYERS:
        return LAYERS[layer.kind]
    if layer.kind.startswith("hgq>"):
        advice = (
            "HGQ2 gives each element its own width, unlike the QKeras layer of this name. Train with QKeras."
        )
    elif layer.kind == "Lambda":
        advice = "It holds Python code, which is never run. Write it with layers or tensor operations."
    else:
        advice = "docs/layers.md lists the layers that are."
    raise layer.refusal("class", layer.kind, advice)
