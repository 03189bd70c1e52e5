"""The 4-bit convolutional autoencoder through C and HLS, which give the same integers."""

import argparse
import subprocess
from pathlib import Path

import numpy as np

import qexport

EXAMPLES = Path(__file__).parents[1]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", nargs="?", type=Path, default="out/hls_autoencoder", help="the folder to write")
out = parser.parse_args().out

# The model has no input quantizer, so say what it was trained on: bytes divided by 256.
built = qexport.build(EXAMPLES / "models/qconv_autoencoder.h5", out, input_format="u8/256")
print(f"Guarantee against Keras: {built.manifest['guarantee']}")

x = np.load(EXAMPLES / "digits.npz")["x"]
(port,) = built.manifest["outputs"]
from_c, from_hls = (
    (qexport.run(out, x, engine=engine) / port["scale"] + port["zero_point"]).astype(int)
    for engine in ("c", "hls")
)
print("Some pixels from C:  ", from_c[0, 8, 4:12, 0])
print("Some pixels from HLS:", from_hls[0, 8, 4:12, 0])
np.testing.assert_array_equal(from_c, from_hls)
print(f"All {from_c.size:,} integers of {len(x)} digits are equal.", flush=True)

# The HLS project has a testbench of its own, which Vitis runs too.
subprocess.run(["make", "-C", out / "hls", "csim"], check=True)
