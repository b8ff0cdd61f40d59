"""What the library shows people: progress bars, and users' names as harmless text."""

import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

# Control characters, line and direction overrides, and the bytes of an undecodable name.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r\n]")  # A spreadsheet would run a cell that starts so.


def printable(text: object) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def as_typed(cell: str) -> str:
    """A CSV cell without the apostrophe that guards a formula."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def progress(items: Iterable[Any] | None = None, **options: Any) -> "tqdm[Any]":
    """A bar on a terminal or in a notebook; silent in a log."""
    from tqdm import tqdm

    # A notebook's kernel replaces stderr, and redraws a line as a terminal does.
    in_notebook = type(sys.stderr).__module__.startswith(("ipykernel", "google.colab"))
    return tqdm(items, disable=not (in_notebook or sys.stderr.isatty()), leave=False, **options)
