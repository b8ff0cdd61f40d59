"""What a step did: to the classes that it taught, and to those that were known."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adbic_models.corrections.choice import Remedy, choose_correction
from adbic_models.heads.gaussian import GaussianHead, TrainedHead
from adbic_models.heads.statistics import Statistics
from adbic_runtime.scoring.summary import summarise
from adbic_trainers.dataset import ImageSet
from adbic_trainers.doubts import Doubt, doubts_of
from adbic_trainers.pipeline import Update

DRAWS = 64
MOST_CLASSES = 250


@dataclass(frozen=True)
class Review:
    new_classes: list[str]
    images: int  # that were learned
    repeats: int  # images that were left out, as the model has them already
    relabelled: int  # of `images`, those that left another class
    # As `evaluate` gives it, on images kept from learning. None if no class could spare one.
    held_out: dict[str, Any] | None = None
    # Top-1 of the old classes before and after, estimated from their statistics.
    old_classes: tuple[float, float] | None = None
    trained_backbone: bool = False
    doubts: list[Doubt] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # files that could not be read

    @classmethod
    def of(cls, update: Update, given: ImageSet, errors: list[str]) -> "Review":
        return cls(
            update.model.class_names[len(update.before.class_names) :],
            len(update.images),
            len(given) - len(update.images) - len(update.plan.ambiguous),
            len(np.unique(update.plan.sources)),
            _held_out(update),
            _effect_on_old(update),
            update.trained_backbone,
            list(doubts_of(update, given)),
            errors,
        )


def _held_out(update: Update) -> dict[str, Any] | None:
    model, tested = update.model, update.tested
    if not len(tested.labels):
        return None
    scores = tested.scores / model.head.statistics.temperature
    if isinstance(model.head, TrainedHead) and choose_correction(model).remedy == Remedy.NONE:
        scores = model.head.readout(update.features[tested.indices])
    paths = update.images.where(tested.indices).names
    return summarise(tested.labels, scores, model.class_names, model.group_sizes, paths)


def _effect_on_old(update: Update) -> tuple[float, float] | None:
    old, now = len(update.before.class_names), update.model.head.statistics
    if not (old and len(update.images) and isinstance(update.before.head, GaussianHead)):
        return None
    before = now  # With the same features, the old model is the new one without its new classes.
    if update.trained_backbone:
        before = update.before.head.statistics.with_calibration(temperature=now.temperature)
    return expected_accuracy(before, old, old), expected_accuracy(now, old, len(now.counts))


def expected_accuracy(statistics: Statistics, first: int, among: int) -> float:
    """Top-1 on the `first` classes, where the first `among` compete, under their Gaussians.

    Unseen images lie about a true mean that is nearer the centroid than the measured one by its
    noise. They scatter `temperature` times as much as learned ones, but not along that noise.
    """
    solved = statistics.solved
    centres, labels = solved.centres[:among], np.arange(0, first, -(-first // MOST_CLASSES))
    means = solved.offsets[labels] @ centres.T - np.square(centres).sum(1) / 2
    means[np.arange(len(labels)), labels] -= (solved.trust * solved.noise)[labels]
    noise = np.random.default_rng(0).standard_normal((DRAWS, centres.shape[1]), np.float32)
    error = (solved.noise / np.square(solved.offsets).sum(1).clip(1e-12))[:among].clip(0, 1)
    spread = np.sqrt(statistics.temperature * (1 - error) ** 2 + error) * (noise @ centres.T)
    return float(100 * np.mean([(means + each).argmax(1) == labels for each in spread]))
