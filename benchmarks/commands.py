"""Wall time of each command as a whole process, and of `run --engine c` beside Keras's predict.

    python benchmarks/commands.py [SAMPLES]

Run it on a quiet machine. The samples are the example digits, repeated. qexport's time includes
starting Python and compiling the C. Keras's is that of `predict` alone, at the better of two batch sizes.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples"
MODELS = {"ternary_mlp": [], "qconv_autoencoder": ["--input-format", "u8/256"]}


def seconds(action, *arguments, **options) -> float:
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def command_seconds(*arguments) -> float:
    command = [sys.executable, "-m", "qexport", *map(str, arguments)]
    return seconds(subprocess.run, command, check=True, capture_output=True)


def keras_seconds(model: Path, x: np.ndarray) -> float:
    from qkeras.utils import load_qmodel

    loaded = load_qmodel(str(model), compile=False)
    x = x.reshape(len(x), *loaded.input_shape[1:])
    return min(seconds(loaded.predict, x, batch_size=size, verbose=0) for size in (32, 256))


def main(samples: int = 10_000) -> None:
    x = np.resize(np.load(EXAMPLES / "digits.npz")["x"], (samples, 28, 28))
    with tempfile.TemporaryDirectory() as folder:
        out, data, y = (Path(folder, name) for name in ("out", "x.npy", "y.npz"))
        np.save(data, x)
        for name, options in MODELS.items():
            model = EXAMPLES / f"models/{name}.h5"
            commands = {
                "build": ["build", model, "-o", out, *options],
                "inspect": ["inspect", out],
                "verify": ["verify", out],
                "bench": ["bench", out],
                f"run --engine c, {samples:,} samples": [
                    "run",
                    out,
                    "--engine",
                    "c",
                    "--data",
                    data,
                    "-o",
                    y,
                ],
            }
            print(name)
            for label, arguments in commands.items():
                print(f"  {label:36}{command_seconds(*arguments):7.2f} s", flush=True)
            print(f"  {f'Keras predict, {samples:,} samples':36}{keras_seconds(model, x):7.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
