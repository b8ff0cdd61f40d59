"""The last layer as it ships. Every head, and every correction, comes down to one of these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from adbic_runtime.files import Array
from adbic_runtime.table import Table

NORM_FLOOR = 1e-12


def unit_length(features: Array) -> Array:
    scaled: Array = features / np.maximum(
        np.linalg.norm(features, axis=-1, keepdims=True), NORM_FLOOR
    )
    return scaled


@dataclass(frozen=True)
class Readout:
    """scores = f @ weight.T + bias, where f is scaled to unit length first if `normalize`."""

    weight: Array  # classes x features
    bias: Array  # classes
    normalize: bool = False

    def __call__(self, features: Array) -> Array:
        scores: Array = (unit_length(features) if self.normalize else features) @ self.weight.T
        return scores + self.bias

    def scaled(self, alpha: Array, beta: Array | float = 0.0) -> "Readout":
        """The layer whose scores are alpha * scores + beta, with one alpha for each class."""
        return Readout(self.weight * alpha[:, None], self.bias * alpha + beta, self.normalize)

    def folded(self, table: Table, group_sizes: Sequence[int]) -> "Readout":
        return self.scaled(*table.per_class(group_sizes))
