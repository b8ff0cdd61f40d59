"""Tables from scores: fit each reference (Algorithm 1), then average (thesis 4.2)."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from adbic_models.corrections.objectives import OBJECTIVES, identity_row
from adbic_models.corrections.scores import Scores
from adbic_runtime.errors import AdbicError, StrPath, blame
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import group_of
from adbic_runtime.table import Table

LAYERS = ("adbic", "bic")


def fit_row(
    scores: Array, labels: Array, group_sizes: list[int], layer: str, objective: str
) -> Array:
    """adBiC (Eq. 4.2) moves every group; BiC (Eq. 4.1) moves only the newest."""
    free = np.full(len(group_sizes), layer == "adbic")
    free[-1] = True
    return OBJECTIVES[objective](scores, labels, group_sizes, free)


def fit_on_memory(
    scores: Array, labels: Array, group_sizes: list[int], layer: str = "adbic"
) -> Array:
    """A row from a handful of images, by cross-entropy.

    If their scores are all right already, no optimum exists and nothing is changed. So too if
    the optimum would turn a group's scores upside down, which only noise can ask for.
    """
    row = fit_row(scores, labels, group_sizes, layer, "likelihood")
    usable = (scores.argmax(1) != labels).any() and (row[:, 0] > 0).all()
    return row if usable else identity_row(len(group_sizes))


def fit_table(
    scores: Scores, layer: str = "adbic", objective: str = "accuracy", shrinkage: float = 0.0
) -> Table:
    """`shrinkage` moves each row that share of the way to one that changes no answer."""
    if scores.states < 2:
        raise AdbicError(f"{scores.name}: has one state, and a table starts at state 2")
    sizes, rows = scores.group_sizes, []
    for state in range(2, scores.states + 1):
        labels = scores.labels[state - 1]
        present = group_of(sizes)[labels]
        for group in sorted(set(range(state)) - set(present.tolist())):
            raise AdbicError(f"{scores.name}: state {state} has no image of group {group + 1}")
        row = fit_row(scores.scores[state - 1], labels, sizes[:state], layer, objective)
        neutral = row.mean(0) if layer == "adbic" else row[0]
        rows.append(row + shrinkage * (neutral - row))
    known = scores.metadata
    metadata: dict[str, Any] = {
        **{key: known[key] for key in ("method", "recipe", "backbone") if key in known},
        "group_sizes": sizes,
        "layer": layer,
        "objective": objective,
        "shrinkage": shrinkage,
        # A file's name alone: tables are shared, and folders' names may be private.
        "references": [known.get("dataset") or Path(scores.name).name],
    }
    table = Table.from_rows(rows, metadata)
    table.name = scores.name
    return table


def fit_average(sources: Iterable[StrPath], layer: str, objective: str, shrinkage: float) -> Table:
    """The mean of a table for each scores file or run."""
    return average([fit_table(Scores.load(each), layer, objective, shrinkage) for each in sources])


def average(tables: Sequence[Table]) -> Table:
    """The mean table. It keeps the metadata that all share, and lists every reference."""
    first = tables[0]
    methods = [table for table in tables if "method" in table.metadata]
    for table in tables:
        if table.states != first.states:
            raise AdbicError(
                f"{table.name}: has {table.states} states, but {first.name} has {first.states}"
            )
    for table in methods:
        with blame(table.name):
            methods[0].check_fits(table.metadata["method"], "uncorrected", table.states)
    shared = {
        key: value
        for key, value in first.metadata.items()
        if all(table.metadata.get(key) == value for table in tables)
    }
    shared["references"] = [name for table in tables for name in table.metadata["references"]]
    return Table(np.mean([table.values for table in tables], 0), shared)
