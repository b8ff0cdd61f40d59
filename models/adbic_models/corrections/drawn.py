"""Scores of features drawn from a model's statistics, in bounded time and memory."""

from dataclasses import dataclass

import numpy as np

from adbic_models.heads.statistics import Statistics
from adbic_models.readout import Readout
from adbic_runtime.files import Array

MOST_DRAWS = 20_000
MOST_SCORES = 4_000_000
COLUMNS = 400
LEAST_RIVALS = 3


@dataclass(frozen=True)
class Drawn:
    """Stand-ins for held-out images.

    A table keeps the order within a group, so only a group's highest scores can win. With many
    classes the rest are dropped, and each group keeps `widths` columns.
    """

    features: Array
    classes: Array
    group_sizes: list[int]
    widths: list[int]

    @classmethod
    def of(cls, statistics: Statistics, group_sizes: list[int]) -> "Drawn":
        classes, groups = sum(group_sizes), len(group_sizes)
        most = classes if classes <= COLUMNS else max(LEAST_RIVALS, COLUMNS // groups)
        widths = [min(size, most) for size in group_sizes]
        draws = min(MOST_DRAWS, max(MOST_SCORES // sum(widths), 2 * groups))
        spaced = np.linspace(0, classes - 1, min(draws, classes)).astype(int)
        chosen = np.union1d(spaced, np.cumsum(group_sizes) - 1)  # No group is left out.
        features, labels = statistics.select(chosen).draw(int(np.clip(draws // classes, 1, 500)))
        return cls(features, chosen[labels], group_sizes, widths)

    def scores(self, readout: Readout) -> tuple[Array, Array]:
        """Draws x sum(widths) scores, and the column of each draw's own class."""
        if self.widths == self.group_sizes:
            return readout(self.features), self.classes
        step = max(1, MOST_SCORES // sum(self.group_sizes))
        parts = [
            self._highest(readout(self.features[at : at + step]), self.classes[at : at + step])
            for at in range(0, len(self.classes), step)
        ]
        scores, labels = map(np.concatenate, zip(*parts, strict=True))
        return scores, labels

    def _highest(self, scores: Array, classes: Array) -> tuple[Array, Array]:
        rows = np.arange(len(scores))
        own = scores[rows, classes]
        scores[rows, classes] = np.inf  # so that it is kept, and can be found again
        by_group = np.split(scores, np.cumsum(self.group_sizes)[:-1], 1)
        kept = np.hstack(
            [np.partition(each, -k)[:, -k:] for each, k in zip(by_group, self.widths, strict=True)]
        )
        labels = kept.argmax(1)
        kept[rows, labels] = own
        return kept, labels
