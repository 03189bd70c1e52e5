"""The failures that users are meant to see."""


class QexportError(Exception):
    """Bad input or usage. The command line prints the message and exits with status 2."""


class UnsupportedError(QexportError):
    """A layer that cannot be compiled right."""

    def __init__(self, layer: str, setting: str, value: object, advice: str) -> None:
        super().__init__(f"layer {layer!r}: {setting} = {value!r} is not supported. {advice}")


class MissingToolError(QexportError):
    """A compiler or simulator that is not installed."""


class QexportWarning(UserWarning):
    """Something that was done, but perhaps not as the user meant."""
