"""Folders that users have kept must go on working. After a release, add a fixture and change none.

format_1 is an --only c build of an untrained QConv1D and QDense, with Keras's outputs for four samples.
"""

from pathlib import Path

import numpy as np

import qexport

FIXTURE = Path(__file__).parent / "format_1"


def test_a_format_1_folder_still_runs_and_verifies():
    data = np.load(FIXTURE / "recorded.npz")
    assert np.array_equal(qexport.run(FIXTURE, data["x"]), data["y"])
    assert [check.name for check in qexport.verify(FIXTURE, data).checks if check.passed] == [
        "files",
        "c",
        "recorded",
    ]
    assert qexport.inspect(FIXTURE).html()
