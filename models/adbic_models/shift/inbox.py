"""What a model keeps of the unlabelled images that it was adapted to."""

from dataclasses import dataclass, replace
from typing import Any

from adbic_models.heads.statistics import Statistics, pool
from adbic_runtime.files import Array


@dataclass(frozen=True)
class Inbox:
    """Kept apart from what was learned, so that a guess never becomes a fact."""

    hashes: Array
    move: Array  # features: how far its images lie from the first camera's, outside the classes
    # Under guessed labels, if it showed enough of the classes. Later classes are missing.
    statistics: Statistics | None = None

    @property
    def guesses(self) -> int:
        return int(self.statistics.counts.sum()) if self.statistics else 0

    def regroup(self, columns: Array, classes: int) -> "Inbox":
        if not self.statistics:
            return self
        moved = pool([(self.statistics, columns[: len(self.statistics.counts)], 1)], classes)
        return replace(self, statistics=moved if moved.counts.any() else None)

    def to_stored(self) -> dict[str, Any]:
        return vars(self) | {"statistics": self.statistics and self.statistics.to_stored()}

    @classmethod
    def from_stored(cls, hashes: Array, move: Array, statistics: dict[str, Any] | None) -> "Inbox":
        return cls(hashes, move, Statistics.from_stored(statistics) if statistics else None)
