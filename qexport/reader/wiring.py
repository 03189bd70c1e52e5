"""Who calls whom in one model's config: Sequential, and the Functional forms of Keras 2 and 3."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from qexport.errors import QexportError
from qexport.reader.config import MODELS, Edge, Entry


@dataclass(frozen=True, eq=False)
class Step:
    """Call number `node` of a layer. Its arguments hold Edges."""

    layer: Entry
    node: int
    args: list[Any]
    kwargs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Wiring:
    inputs: list[Entry]
    steps: list[Step]
    """Each comes after those that it reads."""
    outputs: list[Edge]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, list):
        return [map_leaves(function, branch) for branch in tree]
    if isinstance(tree, dict):
        return {key: map_leaves(function, tree[key]) for key in sorted(tree)}
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """In Keras's order: dictionaries go by key."""
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def wire(model: Entry, layers: list[Entry], keras_major: int) -> Wiring:
    if len({layer.name for layer in layers}) < len(layers):
        raise ValueError(f"two layers of {model.name!r} have the same name")
    return _chain(model, layers) if model.kind == "Sequential" else _graph(model, layers, keras_major)


def _chain(model: Entry, layers: list[Entry]) -> Wiring:
    first = layers[0]
    if first.kind != "InputLayer":
        first = Entry(f"{first.name}_input", "InputLayer", {"batch_shape": _batch_shape(model)}, [])
        layers = [first, *layers]
    steps = [Step(layer, 0, [Edge(source.name, 0, 0)], {}) for source, layer in pairwise(layers)]
    return Wiring([first], steps, [Edge(layers[-1].name, 0, 0)])


def _batch_shape(entry: Entry) -> Any:
    """Without an InputLayer, the shape is kept by the model or by its first layer."""
    keys = ("batch_shape", "batch_input_shape", "build_input_shape")
    shape = next((entry.config[key] for key in keys if entry.config.get(key)), None)
    return shape or next(map(_batch_shape, entry.parts), None)


def _graph(model: Entry, layers: list[Entry], keras_major: int) -> Wiring:
    by_name = {layer.name: layer for layer in layers}
    steps = [Step(layer, n, *_arguments(node)) for layer in layers for n, node in enumerate(layer.nodes)]
    inputs = [by_name[edge.layer] for edge in leaves(_with_edges(model.config["input_layers"]))]
    outputs = leaves(_with_edges(model.config["output_layers"]))
    if keras_major >= 3:
        # Only here does Keras 3 count a nested Functional's own construction as its first call.
        outputs = [_earlier(e) if by_name[e.layer].kind == "Functional" and e.node else e for e in outputs]
    used = defaultdict(set)
    for edge in [*outputs, *(edge for step in steps for edge in _edges(step))]:
        used[edge.layer].add(edge.node)
    # Keras 2 counts it everywhere, for most nested models. Every real call is used, which tells which.
    from_one = {layer.name for layer in layers if layer.kind in MODELS and 0 not in used[layer.name]}

    def renumbered(leaf: Any) -> Any:
        return _earlier(leaf) if isinstance(leaf, Edge) and leaf.layer in from_one else leaf

    steps = [Step(step.layer, step.node, *map_leaves(renumbered, [step.args, step.kwargs])) for step in steps]
    return Wiring(inputs, _in_order(steps), map_leaves(renumbered, outputs))


def _earlier(edge: Edge) -> Edge:
    return replace(edge, node=edge.node - 1)


def _edges(step: Step) -> list[Edge]:
    return [leaf for leaf in leaves([step.args, step.kwargs]) if isinstance(leaf, Edge)]


def _arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    if isinstance(node, dict) and "args" in node:
        return list(node["args"]), dict(node["kwargs"])
    # Keras 2 lists the first argument's tensors, and repeats the other arguments after each of them.
    kwargs: dict[str, Any] = {}
    first = _with_edges(node, kwargs)
    return [first[0] if isinstance(first, list) and len(first) == 1 else first], kwargs


def _with_edges(tree: Any, kwargs: dict[str, Any] | None = None) -> Any:
    match tree:
        case [str(layer), int(node), index, *rest]:
            if rest and kwargs is not None:
                kwargs.update(_with_edges(rest[0] or {}))
            return index if layer == "_CONSTANT_VALUE" else Edge(layer, node, int(index))
        case list():
            return [_with_edges(branch, kwargs) for branch in tree]
        case dict():
            return {key: _with_edges(branch, kwargs) for key, branch in tree.items()}
    return tree


def _in_order(steps: list[Step]) -> list[Step]:
    by_key = {(step.layer.name, step.node): step for step in steps}
    needs = {key: [(edge.layer, edge.node) for edge in _edges(step)] for key, step in by_key.items()}
    try:
        return [by_key[key] for key in TopologicalSorter(needs).static_order() if key in by_key]
    except CycleError as error:
        cycle = " -> ".join(repr(name) for name, _ in error.args[1])
        raise QexportError(f"the model's layers form a cycle: {cycle}. Save the model again.") from None
