"""Print the sample digits as the rows of the table in digits.h."""

from pathlib import Path

import numpy as np

digits = np.load(Path(__file__).parents[1] / "digits.npz")
for label, image in zip(digits["labels"], digits["x"], strict=True):
    pixels = ",".join(str(round(value * 256)) for value in image.flat)
    print(f"{{{label}, {{{pixels}}}}},")
