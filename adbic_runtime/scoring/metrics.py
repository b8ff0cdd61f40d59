"""Accuracy and calibration, in percent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from adbic_runtime.files import Array

CALIBRATION_BINS = 15


def softmax(scores: Array) -> Array:
    weights: Array = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights


def group_of(group_sizes: Sequence[int]) -> Array:
    """The group of each class, counted from 0."""
    return np.repeat(np.arange(len(group_sizes)), group_sizes)


@dataclass(frozen=True)
class Outcomes:
    """How each image fared."""

    labels: Array
    ranks: Array  # of the true class, 0 being first
    confidences: Array  # of the answer given

    @classmethod
    def of(cls, scores: Array, labels: Array) -> "Outcomes":
        true = scores[np.arange(len(labels)), labels, None]
        # A tie goes to the earlier column, as in argmax.
        earlier = np.arange(scores.shape[1]) < labels[:, None]
        ranks = np.where(earlier, scores >= true, scores > true).sum(1)
        return cls(labels, ranks, softmax(scores).max(1))

    def accuracy(self, k: int = 1) -> float:
        """Top-k. With k classes or fewer it is 100."""
        return float(100 * (self.ranks < k).mean())

    def by_group(self, group_sizes: Sequence[int]) -> list[float | None]:
        """Eq. 5.2 for each group; None where it has no image."""
        groups = group_of(group_sizes)[self.labels]
        hits = np.bincount(groups, self.ranks == 0, len(group_sizes))
        counts = np.bincount(groups, minlength=len(group_sizes))
        return [float(100 * hit / n) if n else None for hit, n in zip(hits, counts, strict=True)]

    def reliability(self) -> tuple[Array, Array, Array]:
        """Mean confidence, accuracy and share of the images, in each used bin of confidence."""
        bins = np.minimum(self.confidences * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
        confidence, accuracy = (
            100 * np.bincount(bins, each) / counts for each in (self.confidences, self.ranks == 0)
        )
        return confidence, accuracy, counts / len(bins)

    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, over equal bins of confidence."""
        confidence, accuracy, shares = self.reliability()
        return float(np.abs(confidence - accuracy) @ shares)
