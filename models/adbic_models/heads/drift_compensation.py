"""Carrying class statistics into each new state's feature space, without the old images."""

from dataclasses import replace

import numpy as np

from adbic_models.heads.statistics import Statistics
from adbic_models.readout import NORM_FLOOR, unit_length
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array

# The pull toward "nothing moved", as a share of the mean variance, for as many images as features.
RIDGE = 0.01


def compensate(old: Statistics, before: Array, after: Array, fixed: int = 0) -> Statistics:
    """Move `old` by the affine map that takes the same images' features `before` to `after`.

    The first `fixed` features are known not to move.
    """
    source, target = (unit_length(each)[:, fixed:].astype(np.float64) for each in (before, after))
    source_mean, target_mean = source.mean(0), target.mean(0)
    source, target = source - source_mean, target - target_mean
    gram = source.T @ source / len(source)
    pull = (RIDGE * np.trace(gram) / len(source) + 1e-12) * np.eye(len(gram))
    inverse = np.linalg.inv(gram + pull)
    mapping = inverse @ (source.T @ target / len(source) + pull)
    # Each image's error had it been left out. With few images, the plain error is near zero.
    leverage = (1 + np.einsum("ij,ij->i", source @ inverse, source)) / len(source)
    residual = (target - source @ mapping) / (1 - leverage).clip(0.02)[:, None]
    offsets = old.means[:, fixed:] - source_mean
    means, covariance = old.means.copy(), old.covariance.copy()
    means[:, fixed:] = offsets @ mapping + target_mean
    covariance[:, fixed:] = covariance[:, fixed:] @ mapping
    covariance[fixed:] = mapping.T @ covariance[fixed:]
    covariance[fixed:, fixed:] += residual.T @ residual / len(source)
    # The same regression, on the logarithm, predicts how long the new features are.
    log_length = np.log(np.linalg.norm(after, axis=1) + NORM_FLOOR)
    slope = inverse @ (source.T @ log_length / len(source))
    predicted = offsets @ slope + log_length.mean()
    lengths = np.exp(predicted.clip(log_length.min(), log_length.max()))
    return replace(
        old, means=means, covariance=covariance, lengths=lengths.astype("f4"), spread=None
    )


def track(old: Statistics | None, before: Array | None, after: Array, labels: Array) -> Statistics:
    """The statistics after a state, from its images' features before and after training.

    `labels` are columns, and the new classes follow the old. At state 1, `old` is None.
    """
    if old and before is not None:
        old = compensate(old, before, after)
    statistics = (old or Statistics.empty(after.shape[1])).add(after, labels.clip(0))
    if labels.min() < 0 or not statistics.counts.all():
        known = len(old.counts) if old else 0
        raise AdbicError(f"new classes must be labelled {known}, {known + 1}, ... without a gap")
    return statistics
