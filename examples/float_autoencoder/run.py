"""A float convolutional autoencoder, quantized to 8 bits, with a picture of what its C computes."""

import argparse
import struct
import zlib
from pathlib import Path

import numpy as np

import qexport

EXAMPLES = Path(__file__).parents[1]


def png(pixels: np.ndarray) -> bytes:
    """A greyscale PNG file of a matrix of bytes."""

    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width = pixels.shape
    header = chunk(b"IHDR", struct.pack(">IIB4x", width, height, 8))
    rows = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", nargs="?", type=Path, default="out/float_autoencoder", help="the folder to write")
out = parser.parse_args().out

# As `qexport build --calibrate`: training digits show each layer's range.
model = EXAMPLES / "models/float_conv_autoencoder.h5"
qexport.build(model, out, only="c", calibrate=EXAMPLES / "calibration_digits.npz")

originals = np.load(EXAMPLES / "digits.npz")["x"]
reconstructions = qexport.run(out, originals, engine="c").reshape(originals.shape)
print(
    f"Mean squared error on {len(originals)} test digits: {np.mean((reconstructions - originals) ** 2):.4f}"
)

picture = np.block([list(originals[:10]), list(reconstructions[:10])])
enlarged = picture.repeat(3, axis=0).repeat(3, axis=1)
(out / "reconstructions.png").write_bytes(png(np.rint(enlarged * 255).astype(np.uint8)))
print(f"Wrote {out / 'reconstructions.png'}: originals above, reconstructions below.")
