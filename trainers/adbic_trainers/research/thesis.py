"""The thesis's grid of methods by states, and its evaluation of each target (chapter 5)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import numpy as np

from adbic_models.corrections.fitting import average, fit_table
from adbic_models.corrections.scores import SCORES_FILE, Scores, incremental_mean, outcomes_by_state
from adbic_runtime.table import Table
from adbic_trainers.methods.catalogue import UPPER_BOUND
from adbic_trainers.research.plans import (
    Dataset,
    Plan,
    even_sizes,
    grouped,
    reference_plans,
    sharing_training,
    shuffled,
)
from adbic_trainers.settings import Options, Settings

DRAWS = 10  # sets of references for each R, as in Table 5.7


@dataclass(frozen=True)
class Grid:
    targets: dict[str, Dataset]  # by the name of their folder under `out`
    pool: Dataset
    methods: Sequence[str]
    states: Sequence[int]
    references: int
    joint: bool
    options: Options
    out: Path

    def plans(self) -> list[Plan]:
        cells = [self._cell(method, states) for states in self.states for method in self.methods]
        plans = sharing_training([plan for cell in cells for plan in cell])
        if self.joint:
            plans += [self._target(target, UPPER_BOUND.name, 1) for target in self.targets]
        return plans

    def results(self, objective: str, shrinkage: float) -> dict[str, Any]:
        """Each cell is judged against every finished reference in its folder."""
        cells = []
        for method in self.methods:
            for states in self.states:
                files = self._folder("references", method, states).glob(f"*/{SCORES_FILE}")
                references = [Scores.load(path) for path in sorted(files)]
                for target in self.targets:
                    scores = Scores.load(self._folder(target, method, states))
                    cell = {"target": target, "method": method, "states": states}
                    cells.append(cell | analyse(scores, references, objective, shrinkage))
        bounds = {
            each: self._folder(each, UPPER_BOUND.name, 1) for each in self.targets if self.joint
        }
        joint = {
            key: outcomes_by_state(Scores.load(run))[0].accuracy() for key, run in bounds.items()
        }
        return {"objective": objective, "shrinkage": shrinkage, "cells": cells, "joint": joint}

    def _cell(self, method: str, states: int) -> list[Plan]:
        targets = [self._target(target, method, states) for target in self.targets]
        classes, settings = len(targets[0].class_names), targets[0].settings
        folder = self._folder("references", method, states)
        return targets + reference_plans(
            self.pool, classes, states, self.references, settings, folder
        )

    def _target(self, target: str, method: str, states: int) -> Plan:
        data = self.targets[target]
        groups = grouped(shuffled(list(data.train)), even_sizes(len(data.train), states))
        settings = Settings.first({**self.options, "method": method})
        return Plan(data, groups, settings, self._folder(target, method, states))

    def _folder(self, role: str, method: str, states: int) -> Path:
        return self.out / role / f"{method}_s{states}"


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
