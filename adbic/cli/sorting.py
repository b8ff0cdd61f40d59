"""Sorting images into a folder for each label. Nothing is moved, and nothing is replaced."""

import filecmp
import hashlib
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from adbic_runtime.errors import AdbicError, StrPath
from adbic_runtime.imaging.folders import REJECTED
from adbic_runtime.prediction import Prediction

# What some system forbids in a name, takes for a path or a device, or would hide.
_FORBIDDEN = re.compile(
    r'[\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]|^\.(?!\d)|[. ]\Z|^\Z'
    r"|^(con|prn|aux|nul|com\d|lpt\d)(?=\.|\Z)",
    re.IGNORECASE,
)
_MOST_BYTES = 200


def folder_name(label: str) -> str:
    """The label, if every system takes it for one plain folder; else a likeness, of its own."""
    if not _FORBIDDEN.search(label) and len(label.encode()) <= _MOST_BYTES:
        return label
    likeness = _FORBIDDEN.sub("_", label)[: _MOST_BYTES // 4]
    return f"{likeness}-{_digest(ascii(label).encode())}"


def sort_into(folder: StrPath, prediction: Prediction, link: bool = False) -> Path | None:
    """Copy or link the image into its label's folder, and return its path there.

    Where another image has its name, it takes a longer one. Sorting it again changes nothing.
    An image that could not be read, or has no path, is left.
    """
    if prediction.path is None or prediction.label is None:
        return None
    name = REJECTED if prediction.rejected else folder_name(prediction.label)
    source, home = Path(prediction.path), Path(folder, name)
    try:
        home.mkdir(parents=True, exist_ok=True)
        target = home / source.name
        while not _place(source, target, link):
            mark = _digest(os.fsencode(target.name) + source.read_bytes())
            target = home / f"{source.stem[: _MOST_BYTES // 4]}-{mark}{source.suffix}"
    except OSError as error:
        raise AdbicError(f"{source}: cannot be sorted into {home}: {error.strerror}") from error
    return target


def _place(source: Path, target: Path, link: bool) -> bool:
    """Whether `target` now holds the image."""
    try:
        if link:
            target.symlink_to(source.resolve())
        else:
            _copy(source, target)
    except FileExistsError:
        return target.is_file() and filecmp.cmp(source, target, shallow=False)
    return True


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original:
        copy = target.open("xb")
        try:
            with copy:
                shutil.copyfileobj(original, copy)
        except BaseException:
            target.unlink()
            raise
    with suppress(OSError):  # Some file systems keep no times.
        shutil.copystat(source, target)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
