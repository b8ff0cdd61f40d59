"""Errors that are the input's fault, and so reach the user as one line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

StrPath = str | os.PathLike[str]


class AdbicError(Exception):
    """Bad input. The message names the file, where there is one, and the cause."""


class ImageError(AdbicError):
    """One image cannot be used; others still can."""


@contextmanager
def blame(source: object) -> Iterator[None]:
    """Put the name of `source` before any AdbicError raised inside."""
    try:
        yield
    except AdbicError as error:
        raise type(error)(f"{source}: {error}") from error


@contextmanager
def reading(path: StrPath, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on a bad file into an AdbicError that names it."""
    with blame(path):
        try:
            yield
        except (AdbicError, ImportError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.filename:
                raise AdbicError(error.strerror) from error
            raise AdbicError(f"not {kind}, or cut off or damaged") from error


def check_version(found: int, newest: int) -> None:
    if found > newest:
        raise AdbicError(
            f"format version {found} is newer than this adbic reads ({newest}); upgrade adbic"
        )
