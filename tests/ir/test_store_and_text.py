import io
import json
from dataclasses import replace

import numpy as np
import pytest

from qexport.data.generated import random_codes
from qexport.errors import QexportError
from qexport.ir import store
from qexport.ir.graph import Graph
from qexport.ir.ops import Add, Constant, MaxPool, Rescale, Scan, Softmax
from qexport.ir.program import Guarantee, Layer, Probe
from qexport.ir.text import program_text
from qexport.ir.window import Window
from tests.support.programs import apply, conv, program, requantized, source


def image_program():
    x = source((6, 6, 2), -8, 7)
    hidden = requantized(conv(x, 4, size=(3, 3), pad_before=(1, 1)), 0, 15)
    pooled = apply(MaxPool(Window((2, 2), (2, 2))), hidden)
    made = program([x], [apply(Softmax.for_input(0.25, 15), pooled), hidden])
    layer = Layer("conv é", "QConv2D", Guarantee.ROUNDED, "why", Probe(hidden, np.full(4, 0.1), np.zeros(4)))
    return replace(
        made, layers=(layer,), notes={"input_origins": ["option"], "nested": {"type": [1.5, None]}}
    )


def loop_program():
    x, step, state = source((5, 2), 0, 3), source((2,), 0, 3, "step"), source((2,), 0, 9, "state")
    total = apply(Rescale.of(2, low=0, high=9), apply(Add(np.array([[1, 2], [1, 1]])), step, state))
    loop = Scan(Graph((step, state), (total, total)), sequences=False)
    return program([x], [apply(loop, x, apply(Constant(np.zeros(2, np.int64))))])


def reloaded(original):
    return store.load(*store.dump({"one": original}))["one"]


@pytest.mark.parametrize("make", [image_program, loop_program])
def test_a_stored_program_computes_the_same(make):
    original = make()
    copy, codes = reloaded(original), random_codes(original, 5)
    assert all(map(np.array_equal, copy.run(codes), original.run(codes)))
    assert store.dump({"one": copy}) == store.dump({"one": make()})


def test_layers_probes_and_notes_survive():
    copy = reloaded(image_program())
    (layer,) = copy.layers
    assert (layer.name, layer.guarantee, layer.probe.scale[0]) == ("conv é", Guarantee.ROUNDED, 0.1)
    assert layer.probe.tensor is copy.graph.outputs[1]
    assert copy.notes == image_program().notes


def test_depth_needs_no_recursion():
    x = y = source((1,), 0, 1)
    for _ in range(1500):
        y = apply(Rescale.of(1, offset=1), y)
    assert reloaded(program([x], [y])).run([np.array([[1]])])[0].item() == 1501


def pickled():
    archive = io.BytesIO()
    np.savez(archive, a0=np.array([{}], object))
    return archive.getvalue()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text, arrays: (text[:100], arrays),
        lambda text, arrays: (text, arrays[:100]),
        lambda text, arrays: (text, b""),
        lambda text, arrays: (text, pickled()),
        lambda text, arrays: (text.replace('"Conv"', '"eval"'), arrays),
        lambda text, arrays: (text.replace('"groups": 1', '"groups": 3'), arrays),
        lambda text, arrays: ("[]", arrays),
    ],
)
def test_damage_is_refused(damage):
    with pytest.raises(QexportError, match="the stored IR is damaged"):
        store.load(*damage(*store.dump({"one": image_program()})))


def test_a_later_format_is_refused():
    with pytest.raises(QexportError, match="has format 2, and this qexport reads 1"):
        store.load(json.dumps({"format": 2}), b"")


def test_text_form():
    assert program_text(loop_program()).splitlines() == [
        "%0: u2[5x2] 0..3 = Input(dimensions=5x2, high=3)  # 'input'",
        "%1: u1[2] 0..0 = Constant(values=[2] 0)  # 'constant'",
        "%2: u4[2] 0..9 = Scan(%0, %1, sequences=False)  # 'scan'",
        "    %2.0: u2[2] 0..3 = Input(dimensions=2, high=3)  # 'step'",
        "    %2.1: u4[2] 0..9 = Input(dimensions=2, high=9)  # 'state'",
        "    %2.2: u4[2] 0..15 = Add(%2.0, %2.1, factors=[2x2] 1..2)  # 'add'",
        "    %2.3: u4[2] 0..9 = Rescale(%2.2, multiplier=[2] 1, offset=[2] 0, shift=[2] 0, low=0, high=9)"
        "  # 'rescale'",
        "    yield %2.3, %2.3",
        "input 'x0' = %0: uint8_t, scale 1.0, zero point 0",
        "output 'y0' = %2: uint8_t, scale 1.0, zero point 0",
    ]
