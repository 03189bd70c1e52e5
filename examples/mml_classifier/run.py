"""A Keras-MML classifier with ternary weights, compiled to C without Keras-MML or calibration."""

import argparse
from pathlib import Path

import numpy as np

import qexport

EXAMPLES = Path(__file__).parents[1]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", nargs="?", type=Path, default="out/mml_classifier", help="the folder to write")
out = parser.parse_args().out

# DenseMML scales each row at run time, so the input's format is all that the build needs.
built = qexport.build(EXAMPLES / "models/mml_mlp.keras", out, only="c", input_format="u8/255")
estimate = built.manifest["c"]["estimate"]
print(f"Estimated: {estimate['flash']:,} bytes of flash and {estimate['ram']:,} of RAM")

# The file holds pixels / 256, and this model was trained on pixels / 255.
digits = np.load(EXAMPLES / "digits.npz")
probabilities = qexport.run(out, digits["x"] * 256 / 255, engine="c")
guesses = probabilities.argmax(axis=1)

print("labels: ", "".join(map(str, digits["labels"])))
print("read as:", "".join(map(str, guesses)))
print(f"{np.sum(guesses == digits['labels'])} of {len(guesses)} right")
