import numpy as np

from qexport.real.functions import Round, Staircase, above


def test_ties():
    x = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.4999, 0.5001, 99])
    assert Round(1.0, -4, 4).codes(x).tolist() == [-2, -2, 0, 0, 2, 2, 2, 1, 4]
    assert Round(1.0, -4, 4, ties="up").codes(x).tolist() == [-2, -1, 0, 1, 2, 3, 2, 1, 4]


def test_a_true_tie_survives_a_scale_that_float64_cannot_hold():
    sums = np.arange(49, 49 * 40, 98)
    steps = sums * (1 / 98)
    assert (steps % 1 != 0.5).any()
    assert Round(1.0, 0, 99).codes(steps).tolist() == np.rint(sums / 98).tolist()
    assert Round(1.0, 0, 99, ties="up").codes(steps).tolist() == ((sums + 49) // 98).tolist()


def test_an_edge_is_reached_unless_it_is_to_be_passed():
    staircase = Staircase(np.array([0.0, above(1.0)]), np.array([5.0, 6.0, 7.0]))
    assert staircase.evaluate(np.array([-1e-9, 0, 1, 1.0001])).tolist() == [5, 6, 6, 7]


def test_a_staircase_turns_wherever_it_falls():
    staircase = Staircase(np.array([1.0, 2.0, 3.0]), np.array([0, 2.0**-30, 2.0**-31, 1]))
    assert staircase.turning_points == (2.0,)
