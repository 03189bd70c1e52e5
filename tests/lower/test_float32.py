"""`exact` is claimed up to the last bit that float32 has, and no further."""

import numpy as np
import pytest

from qexport.real.functions import Affine, Round, Staircase
from tests.lower.graphs import chain, dense, lowered

BY_LOGARITHM = Staircase(np.array([2**0.5]), np.array([1.0, 2.0]), inexact="a logarithm")


def level(text, *ops, width=1):
    return lowered(chain((width,), *ops), text).guarantee.label


@pytest.mark.parametrize(("terms", "expected"), [(256, "exact"), (257, "rounded")])
def test_sums(terms, expected):
    assert level("u16", dense(np.ones((terms, 1))), width=terms) == expected


def test_a_partial_sum_counts_even_if_the_bias_cancels_it():
    assert level("u16", dense([[257]]), Affine(offset=-(2.0**23))) == "rounded"


def test_each_channel_has_its_own_grain():
    assert level("u16", dense([[2.0**-10, 2.0**10]])) == "exact"


@pytest.mark.parametrize(("step", "expected"), [(2.0**-8, "exact"), (2.0**-9, "rounded")])
def test_the_straight_through_sum(step, expected):
    assert level("u16", Round(step, 0, 255)) == expected


@pytest.mark.parametrize(("text", "expected"), [("u8/64", "exact"), ("u22/1048576", "rounded")])
def test_a_blurred_edge_matters_only_if_a_code_is_near_it(text, expected):
    assert level(text, BY_LOGARITHM) == expected


def test_a_quantizer_ends_the_doubt():
    model = chain((1,), Affine(0.3, inexact="a cause"), Round(0.25, 0, 15), dense([[3]]))
    verdicts = [(layer.guarantee.label, layer.reason) for layer in lowered(model, "u4").layers]
    assert verdicts == [("exact", ""), ("rounded", "a cause"), ("rounded", "a cause"), ("exact", "")]
