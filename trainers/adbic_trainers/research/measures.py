"""The figures behind the report's charts. Equation numbers are the thesis's."""

from collections.abc import Iterable, Sequence

import numpy as np

from adbic_models.corrections.scores import Scores, outcomes_by_state
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import Outcomes, group_of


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
