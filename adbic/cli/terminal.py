"""Messages and tables for the terminal, with users' names kept as text."""

from collections.abc import Iterable, Sequence
from typing import Any

import click

from adbic_runtime.terminal import printable


def say(message: object) -> None:
    click.echo(printable(message), err=True)


def fail_on(errors: Sequence[str]) -> None:
    """Name the images that failed, and end with status 1 if there are any."""
    for error in errors:
        say(f"error: {error}")
    if errors:
        raise click.exceptions.Exit(1)


def columns(rows: Iterable[Sequence[object]]) -> str:
    """Rows as aligned text, with floats to two places."""
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if isinstance(value, float) else printable(value)


def classes_table(report: dict[str, Any], counted: str = "images") -> str:
    """Worst first."""
    rows = [(name, each["images"], each["accuracy"]) for name, each in report["classes"].items()]
    rows.sort(key=lambda row: row[2])
    overall = "(all)", report["images"], report["accuracy"]
    return columns([("class", counted, "accuracy"), *rows, overall])


def confusions_table(report: dict[str, Any], most: int) -> str:
    rows = [(each["label"], each["predicted"], each["images"]) for each in report["confusions"]]
    return columns([("class", "mistaken for", "times"), *rows[:most]])


def wrong_table(report: dict[str, Any], most: int) -> str:
    """The surest first, as they are the likeliest to be mislabelled."""
    rows = [
        (each["label"], each["predicted"], f"{each['confidence']:.0%}", each["path"])
        for each in report["wrong"][:most]
    ]
    return columns([("class", "mistaken for", "confidence", "image"), *rows])
