"""Raw held-out scores of every state: what a table is fitted and judged on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from adbic_runtime.bias import BiasStatus, bias_of_released
from adbic_runtime.errors import AdbicError, StrPath, blame, reading
from adbic_runtime.files import Array, read_npz, write_npz
from adbic_runtime.scoring.metrics import Outcomes
from adbic_runtime.table import Table

SCORES_FILE = "scores.npz"


@dataclass(frozen=True)
class Scores:
    """For each state, `scores` is images x classes seen, and `labels` holds column indices."""

    scores: list[Array]
    labels: list[Array]
    metadata: dict[str, Any] = field(default_factory=dict)
    name: str = "scores"

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", list(map(_whole, self.labels)))
        seen = 0
        for state, (scores, labels) in enumerate(zip(self.scores, self.labels, strict=True), 1):
            if scores.ndim != 2 or not len(scores) or scores.shape[1] <= seen:
                raise AdbicError(f"scores_{state} must be images x classes, with new classes")
            seen = scores.shape[1]
            if not np.isfinite(scores).all():
                raise AdbicError(f"scores_{state} holds NaN or infinite values")
            if labels.shape != scores.shape[:1] or labels.dtype.kind not in "iu":
                raise AdbicError(f"labels_{state} must hold one integer for each row of scores")
            if labels.min() < 0 or labels.max() >= seen:
                raise AdbicError(f"labels_{state} must lie between 0 and {seen - 1}")

    @property
    def states(self) -> int:
        return len(self.scores)

    @property
    def bias(self) -> BiasStatus:
        recorded: BiasStatus | None = self.metadata.get("bias")
        return recorded or bias_of_released(self.metadata.get("method"))

    @property
    def group_sizes(self) -> list[int]:
        return [int(size) for size in np.diff([0] + [each.shape[1] for each in self.scores])]

    @classmethod
    def load(cls, source: StrPath) -> "Scores":
        """Read a scores file, or that of a run's folder."""
        path = Path(source)
        if path.is_dir():
            path /= SCORES_FILE
            if not path.exists():
                raise AdbicError(f"{source}: not a finished run: it has no {SCORES_FILE}")
        with reading(path, "a scores file"):
            arrays, metadata = read_npz(path)
            states = range(1, max(1, sum(key.startswith("scores_") for key in arrays)) + 1)
            for key in (f"{kind}_{state}" for state in states for kind in ("scores", "labels")):
                if key not in arrays:
                    raise AdbicError(f"not a scores file: it has no '{key}'")
            scores = [arrays[f"scores_{state}"].astype(np.float32, copy=False) for state in states]
            labels = [arrays[f"labels_{state}"] for state in states]
            return cls(scores, labels, metadata, str(source))

    def save(self, path: StrPath) -> None:
        arrays = {f"scores_{state}": each for state, each in enumerate(self.scores, 1)}
        arrays |= {f"labels_{state}": each for state, each in enumerate(self.labels, 1)}
        write_npz(path, arrays, self.metadata)

    def corrected(self, table: Table) -> "Scores":
        with blame(self.name):
            table.check_fits(self.metadata.get("method"), self.bias, self.states)
        sizes = self.group_sizes
        scores = [table.apply(each, sizes[:state]) for state, each in enumerate(self.scores, 1)]
        return Scores(scores, self.labels, self.metadata, self.name)


def outcomes_by_state(scores: Scores) -> list[Outcomes]:
    return list(map(Outcomes.of, scores.scores, scores.labels))


def incremental_mean(by_state: Sequence[float]) -> float:
    """The mean over states 2 to S (Eq. 5.1). A single state stands for itself."""
    return fmean(by_state[1:] or by_state)


def gap_to_joint(accuracies: Sequence[float], joint: Sequence[float]) -> float | None:
    """G_IL (defence Eq. 14): the mean of (A - joint) / (100 - joint). None if joint is perfect."""
    if max(joint) >= 100:
        return None
    return fmean((a - bound) / (100 - bound) for a, bound in zip(accuracies, joint, strict=True))


def _whole(labels: Array) -> Array:
    """Some tools save labels as floats."""
    is_whole = labels.dtype.kind == "f" and np.isfinite(labels).all() and not (labels % 1).any()
    return labels.astype(np.int64) if is_whole else labels
