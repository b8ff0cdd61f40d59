"""The thesis's evaluation of one target against its references (chapter 5)."""

import math
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from adbic_models.corrections.fitting import average, fit_table
from adbic_models.corrections.scores import Scores, incremental_mean, outcomes_by_state
from adbic_runtime.table import Table

DRAWS = 10  # sets of references for each R, as in Table 5.7


def analyse(
    target: Scores, references: Sequence[Scores], objective: str, shrinkage: float
) -> dict[str, Any]:
    tables = [fit_table(each, "adbic", objective, shrinkage) for each in references]
    mean_table = average(tables)
    corrections = {
        "raw": None,
        "bic": average([fit_table(each, "bic", objective, shrinkage) for each in references]),
        "adbic": mean_table,
        "oracle": oracle(target, tables),
        "linear": with_alpha_curve(mean_table, exponential=False),
        "exponential": with_alpha_curve(mean_table, exponential=True),
    }
    return {
        "references": len(references),
        "corrections": {name: _report(target, table) for name, table in corrections.items()},
        "by_reference_count": [
            _with_some(target, tables, count) for count in range(1, len(tables) + 1)
        ],
    }


def oracle(target: Scores, tables: Sequence[Table]) -> Table:
    """Eq. 5.3: at each state, the row of whichever reference suits the target best."""
    best = np.argmax([_accuracies(target, table) for table in tables], 0)
    return Table.from_rows([tables[best[s - 1]].row(s) for s in range(2, target.states + 1)])


def with_alpha_curve(table: Table, exponential: bool) -> Table:
    """Figure 5.6: each state's alphas become a least-squares a + b k, or a * exp(b k)."""
    rows = [table.row(state).copy() for state in range(2, table.states + 1)]
    for row in rows:
        groups, alphas = np.arange(len(row)), row[:, 0]
        heights = np.log(alphas.clip(1e-6)) if exponential else alphas
        # These weights make a fit of logarithms approach a fit of the alphas themselves.
        weights = np.exp(heights) if exponential else None
        line = np.polyval(np.polyfit(groups, heights, 1, w=weights), groups)
        row[:, 0] = np.exp(line) if exponential else line
    return Table.from_rows(rows, table.metadata)


def _with_some(target: Scores, tables: Sequence[Table], count: int) -> dict[str, float]:
    if math.comb(len(tables), count) <= DRAWS:
        draws = list(combinations(range(len(tables)), count))
    else:
        rng = np.random.default_rng(0)
        draws = [tuple(rng.permutation(len(tables))[:count]) for _ in range(DRAWS)]
    means = [
        incremental_mean(_accuracies(target, average([tables[index] for index in draw])))
        for draw in draws
    ]
    return {"references": count, "top1": fmean(means), "deviation": pstdev(means)}


def _accuracies(target: Scores, table: Table) -> list[float]:
    return [each.accuracy() for each in outcomes_by_state(target.corrected(table))]


def _report(target: Scores, table: Table | None) -> dict[str, Any]:
    outcomes = outcomes_by_state(target.corrected(table) if table else target)
    sizes = target.group_sizes
    return {
        "top1": incremental_mean([each.accuracy() for each in outcomes]),
        "top5": incremental_mean([each.accuracy(5) for each in outcomes]),
        "by_state": [each.accuracy() for each in outcomes],
        "by_state_and_group": [each.by_group(sizes[:s]) for s, each in enumerate(outcomes, 1)],
    }
