"""What surrounds every command: warnings, errors, progress and JSON."""

import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, is_dataclass
from typing import Any

import typer

from qexport.cli.terminal import printable
from qexport.errors import QexportError, QexportWarning

MISMATCH, BAD_INPUT = 1, 2


class Session:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.warnings: list[str] = []

    def warn(self, message: Warning | str, category: type[Warning], *_place: Any) -> None:
        if issubclass(category, QexportWarning):
            self.warnings.append(str(message))
            print(f"warning: {printable(str(message))}", file=sys.stderr)

    def finish(self, facts: dict[str, Any], show: Callable[[], None], passed: bool = True) -> None:
        if self._as_json:
            print(json.dumps(_plain(facts | {"warnings": self.warnings}), indent=1))
        else:
            show()
        if not passed:
            raise typer.Exit(MISMATCH)


@contextmanager
def session(as_json: bool) -> Iterator[Session]:
    current = Session(as_json)
    with warnings.catch_warnings():
        warnings.simplefilter("always", QexportWarning)
        warnings.showwarning = current.warn  # type: ignore[assignment]
        try:
            yield current
        except BrokenPipeError:
            raise
        except (QexportError, OSError, MemoryError) as error:
            message = str(error) or "there is not enough memory."
            print(f"error: {printable(message)}", file=sys.stderr)
            if as_json:
                print(json.dumps({"error": message}))
            raise typer.Exit(BAD_INPUT) from None


@contextmanager
def calibration_progress() -> Iterator[Callable[[int, int], None]]:
    """A bar that appears with the first report."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def report(done: int, total: int) -> None:
            from rich.console import Console
            from rich.progress import Progress

            if not bars:
                console = Console(stderr=True)
                bars.append(stack.enter_context(Progress(console=console, transient=console.is_terminal)))
                bars[0].add_task("Calibrating")
            bars[0].update(bars[0].task_ids[0], completed=done, total=total)

        yield report


def _plain(value: Any) -> Any:
    """JSON has no dataclasses and no infinity."""
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
