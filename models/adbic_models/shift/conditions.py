"""The conditions that images were taken under, and each class's mean under each of them."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from adbic_models.heads.statistics import Statistics
from adbic_models.readout import unit_length
from adbic_models.shift.prior import CameraPrior, camera_prior
from adbic_runtime.files import Array

HOME = 0  # the condition of the first images

# A shift is seen if it is this many times what chance and a change of classes would explain.
SHIFTED = 3.4
KIND_SPREAD = 0.1  # Classes that come together differ from the others by this much of their spread.
USUAL_SPREAD, USUAL_CLASSES = 0.3, 2  # of classes beside unrelated photos, and the guess's weight


@dataclass(frozen=True)
class Sample:
    """Some of a model's images, by class."""

    counts: Array  # classes
    sums: Array  # classes x features

    @classmethod
    def of(cls, features: Array, labels: Array, classes: int) -> "Sample":
        sums = np.zeros((classes, features.shape[1]))
        for label in np.unique(labels):
            sums[label] = unit_length(features[labels == label]).sum(0, dtype="f8")
        return cls(np.bincount(labels, minlength=classes), sums)

    @classmethod
    def counted_by(cls, statistics: Statistics) -> "Sample":
        return cls(statistics.counts, statistics.counts[:, None] * statistics.means.astype("f8"))

    @property
    def means(self) -> Array:
        """Of the classes that it has."""
        means: Array = self.sums[self.counts > 0] / self.counts[self.counts > 0, None]
        return means

    def padded(self, classes: int) -> "Sample":
        """With no images of the classes that came later."""
        return self.regroup(np.arange(len(self.counts)), classes)

    def plus(self, other: "Sample", sign: int = 1) -> "Sample":
        """Either may have more classes."""
        classes = max(len(self.counts), len(other.counts))
        ours, theirs = self.padded(classes), other.padded(classes)
        return Sample(ours.counts + sign * theirs.counts, ours.sums + sign * theirs.sums)

    def regroup(self, columns: Array, classes: int) -> "Sample":
        """Move each class to its column, or drop it if that is -1."""
        counts, sums = np.zeros(classes, int), np.zeros((classes, self.sums.shape[1]))
        for label in np.flatnonzero((columns >= 0) & (self.counts != 0)):
            counts[columns[label]] += self.counts[label]
            sums[columns[label]] += self.sums[label]
        return Sample(counts, sums)


def centres_of(first: Sample, second: Sample, noise: float = 1.0) -> tuple[Array, float]:
    """Where each sample would centre if both showed the same classes, and their gap's variance.

    An image is its class, plus its sample's centre, plus noise. The classes are random effects:
    `noise` is the variance within a class over that between classes. The result is in units of
    the first.
    """
    counts = np.c_[first.counts, second.counts]
    shares = counts / (noise + counts.sum(1, keepdims=True))
    inverse = np.linalg.inv(np.diag(counts.sum(0)) - shares.T @ counts)
    totals = np.array([first.sums.sum(0), second.sums.sum(0)])
    centres = inverse @ (totals - shares.T @ (first.sums + second.sums))
    return centres, float(inverse[0, 0] + inverse[1, 1] - 2 * inverse[0, 1])


class ShiftTest:
    """Tells a change of conditions from a change of classes."""

    def __init__(self, statistics: Statistics, prior: CameraPrior) -> None:
        self.views = [(view, view.variance(statistics.covariance)) for view in prior.views]

    def __call__(self, known: Sample, other: Sample) -> float:
        """Above 1 if `other` is shifted."""
        scores = []
        for view, within in self.views:
            first, second = (Sample(each.counts, view.of(each.sums)) for each in (known, other))
            means, guess = first.means, USUAL_SPREAD * view.content
            scatter = len(means) * means.var(0).sum()
            between = (scatter + USUAL_CLASSES * guess) / (len(means) - 1 + USUAL_CLASSES)
            within = max(within, 1e-3 * between)
            centres, variance = centres_of(first, second, within / between)
            chance = within * variance + KIND_SPREAD * between
            scores.append(np.square(centres[1] - centres[0]).sum() / chance)
        return float(max(scores)) / SHIFTED


@dataclass(frozen=True)
class Conditions:
    """The images of every condition but HOME, which has all the others. These are sums too."""

    backbone: str = ""  # whose features they are
    samples: dict[int, Sample] = field(default_factory=dict)  # by their id in the ledger

    def prior(self, statistics: Statistics) -> CameraPrior:
        return camera_prior(self.backbone, len(statistics.covariance))

    def plus(self, condition: int, sample: Sample, sign: int = 1) -> "Conditions":
        if condition == HOME:
            return self
        nothing = Sample(sample.counts[:0], sample.sums[:0])
        samples = self.samples | {
            condition: self.samples.get(condition, nothing).plus(sample, sign)
        }
        return replace(self, samples={key: s for key, s in samples.items() if s.counts.any()})

    def regroup(self, columns: Array, classes: int) -> "Conditions":
        result = replace(self, samples={})
        for key, each in self.samples.items():
            result = result.plus(key, each.regroup(columns[: len(each.counts)], classes))
        return result

    def home(self, total: Sample) -> Sample:
        for each in self.samples.values():
            total = total.plus(each, -1)
        return total

    def cameras(self, total: Sample, test: ShiftTest) -> dict[int, Sample]:
        """All images, HOME's first. Conditions that look alike, as after a merge, are joined."""
        cameras: dict[int, Sample] = {}
        for key, each in {HOME: self.home(total), **self.samples}.items():
            if each.counts.any():
                join(cameras, key, each.padded(len(total.counts)), test)
        return cameras

    def to_stored(self) -> dict[str, Any]:
        """With a row for each class that a condition has."""
        return {
            str(key): {"counts": each.counts, "sums": each.sums[each.counts != 0]}
            for key, each in self.samples.items()
        }

    @classmethod
    def from_stored(cls, samples: dict[str, dict[str, Array]]) -> "Conditions":
        def whole(counts: Array, sums: Array) -> Sample:
            return Sample(counts[counts != 0], sums).regroup(np.flatnonzero(counts), len(counts))

        return cls(samples={int(key): whole(**each) for key, each in samples.items()})


def join(cameras: dict[int, Sample], key: int, sample: Sample, test: ShiftTest) -> int:
    """Add `sample` to the camera that it is most like, or else as a new one. Return its key."""
    scores = {each: test(known, sample) for each, known in cameras.items()}
    if min(scores.values(), default=np.inf) > 1:
        cameras[key] = sample
    else:
        key = min(scores, key=scores.__getitem__)
        cameras[key] = cameras[key].plus(sample)
    return key
