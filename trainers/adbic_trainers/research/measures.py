"""A run as the report shows it, and the figures behind its charts. Equations are the thesis's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from adbic_models.corrections import choice
from adbic_models.corrections.scores import Scores, outcomes_by_state
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import Outcomes, group_of
from adbic_runtime.table import Table
from adbic_trainers.research.evaluation import HeldOut, Pool, corrected_scores


@dataclass(frozen=True)
class Subject:
    source: Path
    raw: Scores
    corrected: Scores
    correction: str
    table: Table | None
    pool: Pool | None

    @classmethod
    def of(cls, raw: Scores, table: Table | None, pool: Pool | None = None) -> "Subject":
        correction, corrected = corrected_scores(raw.name, raw, table, pool)
        return cls(
            Path(raw.name), raw, corrected, "adBiC table" if table else correction, table, pool
        )

    @property
    def method(self) -> str:
        return str(self.raw.metadata.get("method", "unknown"))

    @property
    def is_run(self) -> bool:
        """A scores file has no features, weights or class names."""
        return self.source.is_dir()

    @property
    def both(self) -> dict[str, Scores]:
        return {"raw": self.raw, f"corrected: {self.correction}": self.corrected}

    @cached_property
    def held_out(self) -> list[tuple[Array, Array]]:
        """Each state's features and labels."""
        states = (HeldOut.load(self.source, state + 1) for state in range(self.raw.states))
        return [(each.features, each.labels) for each in states]

    @cached_property
    def _last(self) -> tuple[list[str], list[Array]]:
        from adbic_export.storage import load
        from adbic_trainers.research.runs import checkpoint_path

        checkpoint = load(checkpoint_path(self.source, self.raw.states))
        raw = corrected = checkpoint.head.readout.weight
        if self.pool:
            if change := self.pool.change(self.raw, self.raw.states):
                corrected = change.linear(raw.T).T
        elif self.table:  # Shown even where export would refuse it.
            corrected = checkpoint.head.readout.folded(self.table, checkpoint.sizes_by_state).weight
        else:
            corrected = choice.choose_correction(checkpoint).readout.weight
        return checkpoint.class_names, [np.linalg.norm(each, axis=1) for each in (raw, corrected)]

    @property
    def class_names(self) -> list[str]:
        columns = range(sum(self.raw.group_sizes))
        return self._last[0] if self.is_run else [f"column {index}" for index in columns]

    @property
    def weight_norms(self) -> list[Array]:
        """Of the last state's classes, raw and corrected."""
        return self._last[1]


def _triangle(rows: Sequence[Sequence[float | None]]) -> Array:
    """States x groups, with NaN for a group that is not learned yet or has no image."""
    return np.array([[*row, *[None] * (len(rows) - len(row))] for row in rows], float)


def accuracy_by_group(scores: Scores) -> Array:
    """Eq. 5.2."""
    by_state = enumerate(outcomes_by_state(scores), 1)
    return _triangle([each.by_group(scores.group_sizes[:state]) for state, each in by_state])


def maximum_task_accuracy(scores: Scores) -> Array:
    """Eq. 5.7: each group's accuracy with all later groups' outputs cut off."""
    groups, rows = group_of(scores.group_sizes), []
    for state, (each, labels) in enumerate(zip(scores.scores, scores.labels, strict=True), 1):
        later = groups[: each.shape[1]] > groups[labels, None]
        cut = Outcomes.of(np.where(later, -np.inf, each), labels)
        rows.append(cut.by_group(scores.group_sizes[:state]))
    return _triangle(rows)


def old_and_new_scores(scores: Scores) -> Array:
    """States 2 to S x (old classes, new classes): the mean score over all images."""
    olds = np.cumsum(scores.group_sizes)[:-1]
    pairs = zip(scores.scores[1:], olds, strict=True)
    return np.array([[each[:, :old].mean(), each[:, old:].mean()] for each, old in pairs]).reshape(
        -1, 2
    )


def group_confusion(scores: Scores) -> Array:
    """At the last state, true group x answered group, as percent of the true group's images."""
    groups, counts = group_of(scores.group_sizes), np.zeros((scores.states,) * 2)
    np.add.at(counts, (groups[scores.labels[-1]], groups[scores.scores[-1].argmax(1)]), 1)
    shares: Array = 100 * counts / counts.sum(1, keepdims=True).clip(1)
    return shares


def feature_drift(states: Iterable[tuple[Array, Array]], group_sizes: Sequence[int]) -> Array:
    """Eq. 5.6: how far a group's class means have moved since its own state, on average.

    `states` gives the features and labels of the same held-out images at each state.
    """
    groups, rows = group_of(group_sizes), []
    first: dict[int, Array] = {}
    for features, labels in states:
        classes = np.unique(labels)
        means = {int(label): features[labels == label].mean(0) for label in classes}
        first = means | first
        moves = [np.linalg.norm(mean - first[label]) for label, mean in means.items()]
        rows.append(list(np.bincount(groups[classes], moves) / np.bincount(groups[classes])))
    return _triangle(rows)


def class_accuracy(scores: Array, labels: Array) -> Array:
    """In percent; NaN for a class with no image."""
    hits, counts = (
        np.bincount(labels, w, scores.shape[1]) for w in (scores.argmax(1) == labels, None)
    )
    accuracy: Array = 100 * hits / np.where(counts, counts, np.nan)
    return accuracy
