"""Whether unlabelled images come from other conditions than a head knows, and adapting to them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from adbic_models.heads.gaussian import GaussianHead
from adbic_models.heads.statistics import Statistics
from adbic_models.ledger import LEAST_CLASS_IMAGES
from adbic_models.readout import unit_length
from adbic_models.shift.conditions import Sample, ShiftTest
from adbic_models.shift.guessing import guess_labels
from adbic_models.shift.inbox import Inbox
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array

LEAST_IMAGES = 20
DRIFTED = 0.1  # of the variance within a class
KNOWN = 0.5  # the confidence from which an image counts as known
# An unknown image is unrelated if its neighbours lie this share as far off as unrelated photos do.
NEIGHBOURS, UNRELATED = 3, 0.65
LEAST_RELATED = 0.7  # Even among unrelated photos, some are alike.
MOST_CLASS_AXES = 0.25  # of the features
# A camera moves every image, so the lower quartile goes this share as far as the mean, or further.
ALL_MOVED = 0.4
LEAST_SHOWN = 0.4  # of an earlier inbox's images of each class, for another to replace it


@dataclass(frozen=True)
class Measurement:
    distance: float  # how far the images' mean has moved, squared, over the variance in a class
    move: Array  # features
    related: Array  # a mask of those that the model knows, or that are like others among them
    like_camera: bool = False  # The images that moved differ more than a new class would.

    @property
    def drifted(self) -> bool:
        return self.distance > DRIFTED


def sample_size(classes: int) -> int:
    """More images than this change little."""
    return int(np.clip(50 * classes, 600, 3000))


def check_enough(images: int) -> None:
    if images < LEAST_IMAGES:
        raise AdbicError(f"needs {LEAST_IMAGES} different images or more, and has {images}")


def measure_drift(head: GaussianHead, features: Array) -> Measurement:
    """A changed mix of classes moves the mean among the class means, so that part is left out."""
    check_enough(len(features))
    unit, shares, learned = unit_length(features), head.probabilities(features), head.statistics
    unrelated = 2 * head.conditions.prior(learned).content
    related = (shares.max(1) > KNOWN) | (_neighbours(unit, head.classes) < UNRELATED * unrelated)
    if related.mean() < LEAST_RELATED:
        return Measurement(0.0, 0 * unit[0], related)
    unit, answers, served = unit[related], shares[related].argmax(1), head.served
    mix = np.bincount(answers, minlength=head.classes) / len(unit)
    counts, means = served.statistics.counts, served.home_means
    directions = means - means.mean(0)
    axes = np.linalg.svd(directions, full_matrices=False)[2]
    axes = axes[: min(len(means) - 1, int(MOST_CLASS_AXES * unit.shape[1]))]
    if inbox := head.inbox:  # It knows that camera too, and any mix of the two.
        known = [inbox.move]
        if inbox.statistics:
            known += [*Sample.counted_by(inbox.statistics).means[: len(axes) + 1] - means.mean(0)]
        axes = np.linalg.qr(np.r_[axes, known].T)[0].T
    move = unit.mean(0) - mix @ means
    move = (move - axes @ move @ axes).astype("f4")
    within = max(float(np.trace(learned.covariance)), 0.1 * np.square(directions).sum(1).mean())
    chance = unit.var(0).sum() / len(unit) + within * (mix**2 / (counts - 1).clip(1)).sum()
    distance = max(0.0, float(move @ move - chance)) / max(within, 1e-12)
    reach = (unit - means[answers]) @ move / max(move @ move, 1e-12)
    like_camera = _is_like_camera(head, unit[reach >= min(0.5, reach.max())])
    if (quartile := np.quantile(reach, 0.25)) < ALL_MOVED and not like_camera:
        distance *= max(0.0, float(quartile)) ** 2  # Some show a class that the head lacks.
    return Measurement(distance, move, related, like_camera)


def _is_like_camera(head: GaussianHead, unit: Array) -> bool:
    learned = head.statistics
    test = ShiftTest(learned, head.conditions.prior(learned))
    home, *_ = head.conditions.cameras(Sample.counted_by(learned), test).values()
    as_new_class = Sample.of(unit, np.full(len(unit), head.classes), head.classes + 1)
    return test(home.padded(head.classes + 1), as_new_class) > 1


def adapted(head: GaussianHead, features: Array, entries: Callable[[Array], Array]) -> GaussianHead:
    """`head` with these images in place of any earlier inbox, or itself if they would not help.

    `entries` gives the images' ledger entries under some labels.
    """
    plain = replace(head, inbox=None) if head.inbox else head
    if not (found := measure_drift(plain, features)).drifted:
        return head
    unit, labels = unit_length(features[found.related]), np.full(len(features), -1)
    if (guesses := guess_labels(unit, plain.served, found.move, found.like_camera)) is not None:
        labels[found.related] = guesses
    guessed = entries(labels)[found.related]
    if len(np.unique(guessed["original"])) < LEAST_CLASS_IMAGES:
        raise AdbicError(
            "they are nearly all the same image, which could be redrawn from the model"
        )
    inbox = Inbox(guessed["hash"].copy(), found.move, _statistics(unit, guessed))
    after = replace(head, inbox=inbox)
    if not inbox.statistics:  # A new class must stay unknown.
        known = after.probabilities(unit).sum(1) > KNOWN
        if not found.like_camera or known.mean() < 0.5:
            return head
    if head.inbox and not _replaces(inbox, head, head.inbox, features):
        return head
    return after


def _replaces(new: Inbox, head: GaussianHead, old: Inbox, features: Array) -> bool:
    """A retry changes nothing, and a poorer inbox never ousts a good one from the same camera."""
    if np.array_equal(new.hashes, old.hashes) and np.allclose(new.move, old.move, atol=1e-5):
        return False
    if measure_drift(head, features).drifted:
        return bool(new.statistics or not old.statistics)
    if not (old.statistics and new.statistics):
        return bool(new.statistics)
    # The head's answers are better than the new guesses, so they tell which classes are shown.
    shown = np.bincount(head.discriminant(features).argmax(1), minlength=head.classes)
    had = old.statistics.counts
    return bool((shown[: len(had)] >= LEAST_SHOWN * had).all())


def _statistics(unit: Array, guessed: Array) -> Statistics | None:
    """Of the classes that have enough different images to give none away."""
    labels = guessed["label"]
    distinct = labels[np.unique(guessed["original"], return_index=True)[1]]
    classes, counts = np.unique(distinct[distinct >= 0], return_counts=True)
    used = np.isin(labels, classes[counts >= LEAST_CLASS_IMAGES])
    return Statistics.empty(unit.shape[1]).add(unit[used], labels[used]) if used.any() else None


def _neighbours(unit: Array, classes: int) -> Array:
    """Each image's mean squared distance to its nearest others."""
    count = max(NEIGHBOURS, len(unit) // (10 * max(classes, 10)))
    distances: Array = np.partition(2 - 2 * unit @ unit.T, count)[:, : count + 1].sum(1) / count
    return distances
