"""What `adbic correct` reports."""

from dataclasses import dataclass

import numpy as np

from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import group_of


@dataclass(frozen=True)
class Answers:
    """How a model answers the unlabelled images, in percent."""

    shares: list[float]  # of the answers, for each group
    confidence: float  # the mean

    @classmethod
    def of(cls, scores: Array, probabilities: Array, group_sizes: list[int]) -> "Answers":
        groups = group_of(group_sizes)[scores.argmax(1)]
        shares = 100 * np.bincount(groups, minlength=len(group_sizes)) / len(groups)
        return cls(shares.tolist(), float(100 * probabilities.max(1).mean()))


@dataclass(frozen=True)
class Findings:
    corrected: bool  # from the images
    reason: str
    images: int  # that were read
    errors: list[str]  # one for each that could not be
    group_sizes: list[int]
    before: Answers
    after: Answers
