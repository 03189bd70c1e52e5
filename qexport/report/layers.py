"""A build's facts, gathered by Keras layer."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from qexport.folder.build import Build
from qexport.ir.graph import Graph, Tensor
from qexport.ir.ops import Conv, Scan
from qexport.ir.program import Layer
from qexport.report.operations import Operand, operation_kind


@dataclass(frozen=True)
class LayerFacts:
    name: str
    kind: str
    guarantee: str
    reason: str
    shape: tuple[int, ...] | None
    """None where the layer left no tensor of its own."""
    activation_bits: int | None
    """Of its output."""
    weight_bits: int | None
    accumulator_bits: int | None
    operations: dict[str, int]
    """Products by kind, zero weights included."""
    weights: int
    sparsity: float | None
    kernels: list[str]
    flash: int | None
    ram: int | None
    """Estimates for the C stages that this layer leads."""
    fused_into: str | None
    added_db: float | None
    """Signal to error if this layer alone were quantized, on the calibration samples."""


@dataclass(frozen=True)
class Product:
    """A Conv, and how often it runs in one inference."""

    tensor: Tensor
    op: Conv
    repeats: int


def products_by_layer(graph: Graph[Tensor]) -> dict[str, list[Product]]:
    found = defaultdict(list)
    for product in _products(graph, 1):
        found[product.tensor.layer].append(product)
    return found


def _products(graph: Graph[Tensor], repeats: int) -> Iterator[Product]:
    for node in graph.nodes:
        if isinstance(node.op, Conv):
            yield Product(node, node.op, repeats)
        elif isinstance(node.op, Scan):
            yield from _products(node.op.body, node.inputs[0].shape[0])


def layer_facts(build: Build) -> list[LayerFacts]:
    program = build.reference
    products = products_by_layer(program.graph)
    outputs = {node.layer: node for node in program.graph.nodes}
    errors = {row["name"]: row["added_db"] for row in program.notes.get("calibration", {}).get("layers", [])}
    stages = defaultdict(list)
    leaders: dict[str, str] = {}
    for stage in build.manifest.get("c", {}).get("stages", []):
        leader = next((name for name in stage["layers"] if name in products), stage["layers"][0])
        stages[leader].append(stage)
        leaders |= dict.fromkeys(stage["layers"], leader)

    def facts(layer: Layer) -> LayerFacts:
        output = layer.probe.tensor if layer.probe else outputs.get(layer.name)
        own = stages.get(layer.name, [])
        return LayerFacts(
            name=layer.name,
            kind=layer.kind,
            guarantee=layer.guarantee.label,
            reason=layer.reason,
            shape=output.shape if output else None,
            activation_bits=Operand.of_tensor(output).bits if output else None,
            **_arithmetic(products.get(layer.name, []), transposed="Transpose" in layer.kind),
            kernels=list(dict.fromkeys(stage["kernel"] for stage in own)),
            flash=sum(stage["flash"] for stage in own) if own else None,
            ram=max((stage["ram"] for stage in own), default=None),
            fused_into=None if own else leaders.get(layer.name),
            added_db=errors.get(layer.name),
        )

    return [facts(layer) for layer in program.layers]


def _arithmetic(products: list[Product], transposed: bool) -> dict[str, Any]:
    operations: Counter[str] = Counter()
    operands = [Operand.of_values(product.op.weights) for product in products]
    for product, weights in zip(products, operands, strict=True):
        kind = operation_kind(weights, Operand.of_tensor(product.tensor.inputs[0]))
        operations[kind] += _pixels(product.tensor, transposed) * product.op.weights.size * product.repeats
    count = sum(product.op.weights.size for product in products)
    return {
        "weight_bits": max((weights.bits for weights in operands), default=None),
        "accumulator_bits": max((product.tensor.bits for product in products), default=None),
        "operations": dict(operations),
        "weights": count,
        "sparsity": 1 - sum(int(np.count_nonzero(p.op.weights)) for p in products) / count if count else None,
    }


def _pixels(tensor: Tensor, transposed: bool) -> int:
    """Each weight is used once per output pixel; in a transposed convolution, once per input pixel."""
    layer = tensor.layer
    while transposed and tensor.layer == layer:
        tensor = tensor.inputs[0]
    return tensor.size // tensor.channels
