"""From a model's config and weights to one list of calls, with nested models opened up."""

from typing import Any

from qexport.errors import QexportError, UnsupportedError
from qexport.reader.config import MODELS, PRUNING_WRAPPER, Edge, Entry
from qexport.reader.description import Call, Description, Source
from qexport.reader.limits import check_limit
from qexport.reader.variables import layer_weights
from qexport.reader.weights import Weights
from qexport.reader.wiring import Step, leaves, map_leaves, wire


def describe(architecture: dict[str, Any], weights: Weights, keras_major: int) -> Description:
    model = Entry.of(architecture)
    if model.kind not in MODELS:
        raise QexportError(
            f"the model is a {model.kind!r}, whose graph exists only as Python code. "
            "Build it with keras.Sequential or keras.Model(inputs, outputs)."
        )
    flattener = _Flattener(keras_major)
    outputs = flattener.expand(model, weights, None, ())
    return Description(list(flattener.calls.values()), flattener.inputs, outputs, keras_major)


class _Flattener:
    def __init__(self, keras_major: int) -> None:
        self.keras_major = keras_major
        self.calls: dict[str, Call] = {}
        self.inputs: list[Source] = []
        self._steps = 0
        self._weights_seen: dict[tuple[str, str], Weights] = {}

    def expand(
        self, model: Entry, weights: Weights, arguments: list[Source] | None, scope: tuple[str, ...]
    ) -> list[Source]:
        """Add one call of `model`, and give its outputs. The outermost model has no arguments."""
        check_limit("levels of nested models", len(scope))
        layers = model.parts
        self._steps += len(layers)
        check_limit("layer calls", self._steps)
        distinct = {layer.name: layer for layer in layers}  # A Sequential lists a shared layer at each use.
        shares = dict(zip(distinct, weights.split(list(distinct.values())), strict=True))
        shares = {name: self._shared(distinct[name], share) for name, share in shares.items()}
        wiring = wire(model, layers, self.keras_major)
        if arguments is None:
            self.inputs = arguments = [
                self._add(Call(e.name, e.kind, e.config, [], [], {})) for e in wiring.inputs
            ]
        nested = {(entry.name, 0): [source] for entry, source in zip(wiring.inputs, arguments, strict=True)}
        plain: dict[tuple[str, int], str] = {}

        def resolve(leaf: Any) -> Any:
            if not isinstance(leaf, Edge):
                return leaf
            key = leaf.layer, leaf.node
            return nested[key][leaf.index] if key in nested else Source(plain[key], leaf.index)

        for step in wiring.steps:
            layer, key = step.layer, (step.layer.name, step.node)
            self._steps += step.node > 0
            check_limit("layer calls", self._steps)
            path = (*scope, _call_name(step))
            args, kwargs = map_leaves(resolve, [step.args, step.kwargs])
            if layer.kind in MODELS:
                if kwargs.get("training"):
                    raise UnsupportedError("/".join(path), "training", True, "Call it without that argument.")
                nested[key] = self.expand(layer, shares[layer.name], leaves(args or kwargs["inputs"]), path)
            else:
                arrays = layer_weights(layer, shares[layer.name].stored)
                inner = layer.parts[0] if layer.kind == PRUNING_WRAPPER else layer
                plain[key] = self._add(
                    Call("/".join(path), inner.kind, inner.config, arrays, args, kwargs)
                ).call
        return map_leaves(resolve, wiring.outputs)

    def _shared(self, layer: Entry, weights: Weights) -> Weights:
        """A `.keras` file stores a layer that several models share with the first of them only."""
        first = self._weights_seen.setdefault((layer.name, repr(layer.config)), weights)
        return weights if weights.stored else first

    def _add(self, call: Call) -> Source:
        if self.calls.setdefault(call.name, call) is not call:
            raise QexportError(f"two layers are both called {call.name!r}. Rename one.")
        return Source(call.name)


def _call_name(step: Step) -> str:
    return f"{step.layer.name}#{step.node + 1}" if step.node else step.layer.name
