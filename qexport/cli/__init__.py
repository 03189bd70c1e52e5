"""The command line."""

import signal

from qexport.cli.commands import app


def main() -> None:
    # A termination unwinds like Ctrl-C, so that a half-written build is rolled back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app()
