"""The thesis's grid of methods by states: the runs that it needs, and their results."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adbic_models.corrections.scores import SCORES_FILE, Scores, outcomes_by_state
from adbic_trainers.methods.catalogue import UPPER_BOUND
from adbic_trainers.research.analysis import analyse
from adbic_trainers.research.plans import (
    Dataset,
    Plan,
    even_sizes,
    grouped,
    sharing_training,
    shuffled,
)
from adbic_trainers.research.references import reference_plans
from adbic_trainers.settings import Options, Settings


@dataclass(frozen=True)
class Grid:
    targets: dict[str, Dataset]  # by the name of their folder under `out`
    pool: Dataset
    methods: Sequence[str]
    states: Sequence[int]
    references: int
    options: Options
    joint: bool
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
        joint = {
            target: outcomes_by_state(Scores.load(self._folder(target, UPPER_BOUND.name, 1)))[
                0
            ].accuracy()
            for target in self.targets
            if self.joint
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
