"""Layer names as users give them."""

import difflib

from qexport.errors import QexportError
from qexport.real.model import RealModel


def layers_named(model: RealModel, name: str, purpose: str) -> set[str]:
    """One layer, or all of a nested model. A unique inner layer needs no "outer/" in front."""
    layers = {*model.kinds, *(node.layer for node in model.graph.nodes)}
    known = layers | {layer[:end] for layer in layers for end, letter in enumerate(layer) if letter == "/"}
    matches = [name] if name in known else sorted(full for full in known if full.endswith(f"/{name}"))
    if len(matches) > 1:
        raise QexportError(f"{purpose}: {name!r} could mean {' or '.join(map(repr, matches))}.")
    if not matches:
        similar = difflib.get_close_matches(name, sorted(known), n=1)
        advice = f"Did you mean {similar[0]!r}?" if similar else "`qexport inspect MODEL` lists the layers."
        raise QexportError(f"{purpose}: the model has no layer {name!r}. {advice}")
    return {layer for layer in layers if f"{layer}/".startswith(f"{matches[0]}/")}
