"""The linear discriminant of Gaussian classes with one covariance and equal priors."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from adbic_models.readout import Readout
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array

# The covariance is shrunk toward a scaled identity, worth this many images for each feature.
PRIOR_IMAGES = 0.5
LEAST_SHRINKAGE = 0.001
SINGLE_CONDITION = 30_000
DIRECT_WIDTH = 128


@dataclass(frozen=True)
class Discriminant:
    """With A the shrunk covariance, W'W = inverse(A), and z = W (x - centroid):

    score_c = z . centre_c - |centre_c|^2 / 2
    """

    whitening: Array  # W: features x features, lower triangular
    centroid: Array  # features: the mean of the class means
    offsets: Array  # classes x features: W (mean - centroid)
    trust: Array  # classes: the share of each offset that is believed
    noise: Array  # classes: the part of |offset|^2 that is only the error of a sample mean
    image_weight: float  # A = image_weight * (the sum of each image's scatter) + a scaled identity
    handicap: Readout | None = None  # added to the scores: see shift/mending.py

    @classmethod
    def of(cls, counts: Array, means: Array, covariance: Array, images: int) -> "Discriminant":
        width, freedom = len(covariance), images - len(counts)
        shrunk, shrinkage, variance = shrunk_covariance(means, covariance, images)
        try:
            whitening = inverse_root(shrunk).astype(np.float32, copy=False)
        except np.linalg.LinAlgError as error:
            raise AdbicError("its covariance is damaged; go back to an earlier version") from error
        # Measured from the centroid, scores are small numbers; every answer stays the same.
        centroid = means.mean(0)
        offsets = (means - centroid) @ whitening.T
        # trace(inverse(A) C), from trace(inverse(A) A) = width.
        prior = shrinkage * variance * np.vecdot(whitening, whitening).sum(dtype="f8")
        noise = (max(0.0, width - prior) / (1 - shrinkage) if freedom else 0.0) / counts
        trust = _trust(np.square(offsets).sum(1), noise).astype(np.float32)
        return cls(whitening, centroid, offsets, trust, noise, (1 - shrinkage) / images)

    @property
    def centres(self) -> Array:
        centres: Array = self.trust[:, None] * self.offsets
        return centres

    def whitened(self, unit: Array) -> Array:
        """z, for features of unit length."""
        white: Array = (unit - self.centroid) @ self.whitening.T
        return white

    def leading(self, width: int) -> "Discriminant":
        """That of the first features alone. W is triangular, so there is nothing to solve."""
        whitening, offsets = self.whitening[:width, :width], self.offsets[:, :width]
        return replace(self, whitening=whitening, centroid=self.centroid[:width], offsets=offsets)

    def readout(self, temperature: float, normalize: bool = True) -> Readout:
        centres = self.centres
        weight = centres @ self.whitening / np.float32(temperature)
        bias = -weight.astype("f8") @ self.centroid - np.square(centres).sum(1) / (2 * temperature)
        if self.handicap:
            weight += self.handicap.weight / temperature
            bias += self.handicap.bias / temperature
        return Readout(weight.astype(np.float32), bias.astype(np.float32), normalize)


def shrunk_covariance(means: Array, covariance: Array, images: int) -> tuple[Array, float, float]:
    """A, the share of it that is a scaled identity, and that identity's variance."""
    width, freedom = len(covariance), images - len(means)
    shrinkage = max(LEAST_SHRINKAGE, PRIOR_IMAGES * width / (PRIOR_IMAGES * width + freedom))
    # With one image a class there is no spread to measure, so the means' own stands in.
    variance = max(np.trace(covariance) / width, 1e-3 * means.var(0).mean(), 1e-12)
    # The condition number is at most width / shrinkage, which decides the precision needed.
    precision = np.float32 if width / shrinkage < SINGLE_CONDITION else np.float64
    shrunk = np.multiply(covariance, 1 - shrinkage, dtype=precision)
    shrunk.flat[:: width + 1] += shrinkage * variance
    return shrunk, shrinkage, variance


def inverse_root(matrix: Array) -> Array:
    """Turn a positive definite `matrix`, in place, into the inverse of its Cholesky factor.

    numpy has no triangular solver. Halving the matrix leaves nearly all work to matrix products.
    """
    if len(matrix) <= DIRECT_WIDTH:
        matrix[:] = np.tril(np.linalg.inv(np.linalg.cholesky(matrix)))
        return matrix
    half = len(matrix) // 2
    first = inverse_root(matrix[:half, :half])
    below = _lower_times(first, matrix[half:, :half].T).T
    matrix[half:, half:] -= below @ below.T
    second = inverse_root(matrix[half:, half:])
    matrix[half:, :half], matrix[:half, half:] = _lower_times(second, -below @ first), 0
    return matrix


def _lower_times(lower: Array, other: Array) -> Array:
    """lower @ other, in strips that skip most of the zeros."""
    edges = np.linspace(0, len(lower), 5, dtype=int)
    return np.vstack([lower[start:end, :end] @ other[:end] for start, end in pairwise(edges)])


def _trust(distances: Array, noise: Array) -> Array:
    """The share of each mean's offset to believe, beside that of the largest class (James-Stein).

    The mean of a few images lies too far out by its `noise`, so the class would seldom win. Both
    arguments are squared Mahalanobis distances.
    """
    signal = max((distances - noise).mean(), 0.05 * distances.mean(), 1e-12)
    trust: Array = (signal + noise.min()) / (signal + noise)
    return trust
