"""Running compilers and simulators."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qexport.errors import MissingToolError, QexportError

_QUOTED_LINES = 20


class EngineError(QexportError):
    """Generated code that does not compile, or that fails while it runs."""


def require(program: str, debian_package: str) -> str:
    """The program's name, once it is known to be installed."""
    if not shutil.which(program):
        raise MissingToolError(f"{program} is not installed. On Debian: apt-get install {debian_package}")
    return program


def call(*command: object, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    """What the command prints. If it fails, the error quotes the start of its complaint."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, input=stdin, capture_output=True)
    if done.returncode:
        complaint = (done.stderr or done.stdout).decode(errors="replace").splitlines()[:_QUOTED_LINES]
        heading = f"{Path(words[0]).name} failed with status {done.returncode}:"
        raise EngineError("\n".join([heading, *(line[:200] for line in complaint)]))
    return done.stdout


@contextmanager
def workspace() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="qexport-") as folder:
        yield Path(folder)
