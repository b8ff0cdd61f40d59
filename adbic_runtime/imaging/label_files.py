"""A CSV of paths and labels, as spreadsheets, labelling tools and `adbic predict` save it."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote

from adbic_runtime.errors import AdbicError, StrPath, reading
from adbic_runtime.imaging.folders import SUFFIXES
from adbic_runtime.imaging.lists import (
    DELIMITERS,
    LABEL_HEADINGS,
    class_name,
    column_of,
    heading,
    read_text,
    rows_of,
)
from adbic_runtime.prediction import UNKNOWN
from adbic_runtime.terminal import as_typed

log = logging.getLogger(__name__)

PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "imagefile", "imagename"),
    *("image", "img", "photo", "picture", "paths", "filepaths", "files", "filenames", "images"),
    *("imageid", "id", "name"),
)
HEADER_ROWS = 30  # How far down a header may stand, under titles.
Entry = tuple[int, str, str]  # line, path and label


def read_label_file(file: StrPath) -> dict[str, list[str]]:
    """Each class's paths. One that leads nowhere is kept, for its reader to report."""
    with reading(file, "a CSV of paths and labels"):
        entries = list(_entries(read_text(file)))
        labelled = [
            (line, path, class_name(label).replace("\xa0", " "))
            for line, path, label in entries
            if label
        ]
        if not labelled:
            raise AdbicError("has no row with both a path and a label")
        _refuse_near_twins(labelled)
        paths = _located([path for _, path, _ in labelled], os.path.dirname(file))
    if unlabelled := [line for line, _, label in entries if not label]:
        count, line = len(unlabelled), unlabelled[0]
        log.warning("%s: rows with no label are left out: %d, such as line %d", file, count, line)
    classes: dict[str, list[str]] = {}
    for (_, _, name), path in zip(labelled, paths, strict=True):
        classes.setdefault(name, []).append(path)
    return classes


def read_image_list(file: StrPath) -> list[str]:
    """The path in every row, whether it has a label or not. One column of paths will do."""
    with reading(file, "a CSV of paths"):
        text = read_text(file)
        text = text if set(DELIMITERS) & set(text) else ",\n".join([*text.splitlines(), ""])
        return _located([path for _, path, _ in _entries(text)], os.path.dirname(file))


def _refuse_near_twins(entries: list[Entry]) -> None:
    """`Apple` beside `apple` is most often a slip. Single letters, such as A and a, are not."""
    spellings: dict[str, str] = {}
    for line, _, name in entries:
        key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        if len(key) > 1 and (first := spellings.setdefault(key, name)) != name:
            raise AdbicError(
                f"line {line}: {name} may be {first}; spell them alike, "
                "or if they are two classes, put them in two files"
            )


def _entries(text: str) -> Iterator[Entry]:
    for delimiter in DELIMITERS:
        for place, (_, cells) in enumerate(islice(rows_of(text, delimiter), HEADER_ROWS)):
            if any(map(_is_image_name, cells)):
                break
            if len(cells) > 1 and column_of(list(map(heading, cells)), PATH_HEADINGS) is not None:
                rows = list(islice(rows_of(text, delimiter), place + 1, None))
                if (entries := _under_header(cells, rows)) is not None:
                    return entries
    for delimiter in DELIMITERS:
        if (entries := _two_columns(list(rows_of(text, delimiter)))) is not None:
            return entries
    raise AdbicError("cannot tell its columns apart; head two of them path and label")


def _under_header(header: list[str], rows: list[tuple[int, list[str]]]) -> Iterator[Entry] | None:
    headings = list(map(heading, header))
    path, label = column_of(headings, PATH_HEADINGS), column_of(headings, LABEL_HEADINGS)
    assert path is not None
    rows = [(line, row + [""] * (len(header) - len(row))) for line, row in rows if row != header]
    if label is None:
        return _ticked(header, rows, path)
    if headings.count(headings[label]) > 1:
        raise AdbicError(f"has two columns headed {header[label]}; keep one")
    is_predicts = "confidence" in headings and "error" in headings
    rejected = column_of(headings, ("rejected",))

    def entries() -> Iterator[Entry]:
        for line, row in rows:
            if any(row[len(header) :]):
                raise AdbicError(f"line {line}: has more cells than the header; quote its commas")
            if not row[path]:
                if not row[label]:
                    continue
                raise AdbicError(f"line {line}: has the label {row[label]}, but no path")
            name = row[label]
            if not name and headings[label].startswith("correct") and "label" in headings:
                name = row[headings.index("label")]  # Only the wrong ones were corrected.
            if name.startswith('{"') or "\n" in name:
                raise AdbicError(f"line {line}: an image takes one label, not {name[:80]}")
            if is_predicts and name == UNKNOWN and (rejected is None or row[rejected]):
                name = ""
            yield line, as_typed(row[path]), as_typed(name)

    return entries()


def _ticked(
    header: list[str], rows: list[tuple[int, list[str]]], path: int
) -> Iterator[Entry] | None:
    """A column for each class, with a 1 where the image belongs."""
    columns = [column for column, name in enumerate(header) if name and column != path]
    if len(columns) < 2 or {row[column] for _, row in rows for column in columns} != {"0", "1"}:
        return None
    return (
        (line, row[path], header[column])
        for line, row in rows
        for column in columns
        if row[column] == "1" and header[column] != "Unlabeled"
    )


def _two_columns(rows: list[tuple[int, list[str]]]) -> Iterator[Entry] | None:
    """With no header, or one in other words: the column that holds image names is the paths."""
    if rows and not any(map(_is_image_name, rows[0][1])):
        rows = rows[1:]
    if not rows or max(len(row) for _, row in rows) != 2:
        return None
    pairs = [(line, [*row, ""]) for line, row in rows]
    for path in (0, 1):
        if all(_is_image_name(row[path]) for _, row in pairs):
            return ((line, row[path], row[1 - path]) for line, row in pairs)
    return None


def _is_image_name(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)


def _located(cells: list[str], folder: str) -> list[str]:
    """Paths start from the file's folder or the current one, whichever holds more of them."""
    bases = [folder, ""] if os.path.realpath(folder) != os.getcwd() else [folder]
    readings = [[_find(cell, base) for cell in cells] for base in bases]
    counts = [sum(map(bool, each)) for each in readings]
    if not max(counts):
        raise AdbicError(
            f"none of its images is there, such as {cells[0]}; "
            "paths start from its own folder, or from the current one"
        )
    if counts[1:] == counts[:1]:
        for one, other in zip(*readings, strict=True):
            if one and other and not os.path.samefile(one, other):
                raise AdbicError(f"could mean {one} or {other}; give whole paths")
    best = counts.index(max(counts))
    return [
        found or os.path.join(bases[best], cell)
        for found, cell in zip(readings[best], cells, strict=True)
    ]


def _find(cell: str, base: str) -> str | None:
    candidates = (os.path.join(base, each) for each in _spellings(cell))
    return next(filter(os.path.isfile, candidates), None)


def _spellings(cell: str) -> Iterator[str]:
    """The paths that a cell may stand for, the most literal first."""
    yield cell
    yield cell.replace("\\", "/")
    yield from (unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))
    # The escapes that predict writes for control characters and undecodable bytes.
    yield re.sub(r"\\(x\w\w|u\w{4}|[nrt])", _unescaped, cell)
    # A file's URL, and Label Studio's addresses of local and uploaded files.
    if address := re.match(r"file://(/(?=\w:))?|.*/local-files/\?d=|.*/upload/\d+/\w{8}-", cell):
        yield unquote(cell[address.end() :])
    yield os.path.expanduser(cell)
    if not _is_image_name(cell):
        yield from (cell + suffix for suffix in SUFFIXES)


def _unescaped(escape: re.Match[str]) -> str:
    try:
        return escape[0].encode().decode("unicode_escape")
    except UnicodeError:
        return escape[0]
