"""A correction from a model's scores on unlabelled images, with nothing else known of it."""

import numpy as np

from adbic_models.corrections.detection import is_correctable
from adbic_models.readout import Affine
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import group_of

LEAST_IMAGES = 20
# How far a class's own mean and spread are believed over its group's. They are partly the
# model's, which must be undone, and partly those of the classes that the images happen to show.
MEAN_TRUST = 0.7
SPREAD_TRUST = 0.5
# A group whose scores vary less than this share of the newest's is stretched no further, since
# what is left in them is mostly noise.
LEAST_SPREAD = 0.7
SHARPNESS = 2.4  # Brings confidence near accuracy on the reference models; it changes no answer.


def from_unlabelled(scores: Array, group_sizes: list[int], may_be_biased: bool) -> Affine | None:
    """The correction that images x classes `scores` call for, or None if they show no bias."""
    if not np.isfinite(scores).all():
        raise AdbicError("gives scores that are NaN or infinite")
    # Copies of an image add no evidence.
    _, first = np.unique(scores[:, -64:], axis=0, return_index=True)
    if len(first) < LEAST_IMAGES:
        raise AdbicError(f"needs {LEAST_IMAGES} different images or more, and has {len(first)}")
    scores = scores[first].astype(np.float64)
    if may_be_biased and is_correctable(scores, group_sizes):
        return standardising(scores, group_sizes)
    return None


def standardising(scores: Array, group_sizes: list[int]) -> Affine:
    """The map that puts every class of images x classes `scores` on one footing.

    First, what a group's scores do in unison is damped: it says how familiar the image is, and
    not which class it shows. Then each class is brought to mean 0 and a common deviation.
    """
    groups = group_of(group_sizes)

    def of_group(by_class: Array) -> Array:
        means: Array = (np.bincount(groups, by_class) / group_sizes)[groups]
        return means

    def floored(variance: Array) -> Array:
        bounded: Array = np.maximum(variance, LEAST_SPREAD**2 * variance[-1] + 1e-12)
        return bounded

    scale = 1 / np.sqrt(floored(of_group(scores.var(0))))
    gather, spread = _damping((scores - scores.mean(0)) * scale, groups)
    gather = gather * scale[:, None]
    damped = Affine(scale, np.zeros_like(scale), (gather, spread))(scores)
    mean, variance = damped.mean(0), damped.var(0)
    usual = of_group(variance) + 1e-12
    mean = MEAN_TRUST * mean + (1 - MEAN_TRUST) * of_group(mean)
    deviation = np.sqrt(floored(usual) * (variance / usual).clip(0.01) ** SPREAD_TRUST) / SHARPNESS
    return Affine(scale / deviation, -mean / deviation, (gather, spread / deviation))


def _damping(centred: Array, groups: Array) -> tuple[Array, Array]:
    """x + x @ gather @ spread is x @ inverse(covariance), up to a factor.

    The covariance is taken to be any among the groups' means, and a sphere within groups. A full
    one has more to estimate, and also undoes the likeness of classes that are truly alike.
    """
    sizes = np.bincount(groups)
    unison = np.eye(len(sizes))[groups] / np.sqrt(sizes)
    together = centred @ unison
    variances, axes = np.linalg.eigh(together.T @ together / len(centred))
    within = (centred.var(0).sum() - variances.sum()) / max(1, len(groups) - len(sizes))
    kept = within / np.maximum(variances, within) if within > 1e-6 else np.ones(len(sizes))
    directions = unison @ axes
    return directions, (directions * (kept - 1)).T
