"""The command line."""

import gc
import signal
import sys

_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    # Imports are half of a short command's time, and they make many objects but no garbage.
    gc.set_threshold(50_000)
    # A termination unwinds like Ctrl-C, so that a half-written build is rolled back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from qexport.cli.execution import execute

        sys.exit(execute(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
