"""Wall time and peak memory of each command as a whole process, as dense 4-bit models grow.

python benchmarks/scaling.py
"""

import subprocess
import tempfile
from pathlib import Path

import keras
import numpy as np
import qkeras

SIZES = {
    "1 million weights": (4, 500),
    "10 million weights": (4, 1581),
    "20 layers": (20, 64),
    "200 layers": (200, 64),
}
COMMANDS = {
    "build": "build model.h5 -o out",
    "inspect": "inspect out",
    "run": "run out --data x.npy -o y.npz",
    "verify": "verify out",
}


def save(folder, depth, width):
    layers = [keras.Input((width,)), qkeras.QActivation("quantized_relu(4)")]
    for _ in range(depth):
        layers.append(
            qkeras.QDense(
                width,
                kernel_quantizer="quantized_bits(4, 0, 1)",
                use_bias=False,
                activation="quantized_relu(4)",
            )
        )
    keras.Sequential(layers).save(folder / "model.h5")
    np.save(folder / "x.npy", np.random.default_rng(0).integers(0, 16, (100, width)) / 16)


def measure(folder, arguments):
    """By GNU time, because a child of this process would count its memory too."""
    command = ["time", "-o", "usage", "-f", "%e %M", "qexport", *arguments.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    seconds, kilobytes = map(float, (folder / "usage").read_text().split())
    return f"{seconds:.1f} s, {kilobytes / 1024:,.0f} MB"


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    print("| model |", " | ".join(COMMANDS), "|\n|---|" + "--:|" * len(COMMANDS))
    for name, (depth, width) in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            save(Path(folder), depth, width)
            print(
                f"| {name} |",
                " | ".join(measure(Path(folder), c) for c in COMMANDS.values()),
                "|",
                flush=True,
            )
