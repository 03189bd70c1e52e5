"""Users' names, made safe to print in generated code."""

import re
import unicodedata

_LONGEST_IDENTIFIER = 40


def identifier(name: str) -> str:
    """Lower-case letters, digits and single underscores, starting with a letter.

    The result may be a keyword, so generated code always adds a prefix or a suffix.
    """
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    words = "_".join(re.findall("[a-z0-9]+", plain))[:_LONGEST_IDENTIFIER].rstrip("_")
    return words if words[:1].isalpha() else f"n{words}"


def comment_text(name: str) -> str:
    """The name with nothing left that could end a comment or mean something to Tcl or make."""
    return re.sub(r"[^\w .,:+-]", "_", name)


class Namespace:
    """Hands out identifiers that stay distinct even when their names clean up alike."""

    def __init__(self, *reserved: str) -> None:
        self._taken = set(reserved)

    def claim(self, name: str) -> str:
        stem = claimed = identifier(name)
        copies = 1
        while claimed in self._taken:
            copies += 1
            claimed = f"{stem}_{copies}"
        self._taken.add(claimed)
        return claimed
