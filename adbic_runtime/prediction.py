"""The answer for one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from adbic_runtime.files import Array


@dataclass(slots=True, eq=False)
class Prediction:
    """Either `error` says why the image could not be used, or all but `path` are set."""

    path: str | None = None
    label: str | None = None
    confidence: float | None = None
    scores: Array | None = field(default=None, repr=False)
    probabilities: Array | None = field(default=None, repr=False)
    class_names: Sequence[str] = field(default=(), repr=False)
    error: str | None = None

    def top(self, k: int) -> list[tuple[str, float]]:
        """The k likeliest classes with their confidence, best first."""
        if self.scores is None or self.probabilities is None:
            return []
        best = np.argsort(-self.scores, kind="stable")[:k]
        return [(self.class_names[index], float(self.probabilities[index])) for index in best]
