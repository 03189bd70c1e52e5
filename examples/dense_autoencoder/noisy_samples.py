"""Write calibration samples to the given file. They must be like real inputs, and this model's are noisy."""

import sys
from pathlib import Path

import numpy as np

clean = np.load(Path(__file__).parents[1] / "calibration_digits.npz")["x"] * 256
noise = np.random.default_rng(0).integers(0, 77, clean.shape)
np.save(sys.argv[1], np.minimum(clean + noise, 255) / 255)
