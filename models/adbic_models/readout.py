"""The last layer as it ships, and the affine maps of its scores that fold into it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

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
    """scores = f @ weight.T + bias, where f is scaled to unit length first if `normalize`.

    With a `gate`, an image also gets `gated_bias` if the gate is 1 at its highest score.
    """

    weight: Array  # classes x features
    bias: Array  # classes
    normalize: bool = False
    gate: Array | None = None  # classes
    gated_bias: Array | None = None  # classes

    def __call__(self, features: Array) -> Array:
        scores: Array = (unit_length(features) if self.normalize else features) @ self.weight.T
        scores += self.bias
        if self.gate is not None:
            scores += self.gate[scores.argmax(1), None] * self.gated_bias
        return scores

    def scaled(self, alpha: Array, beta: Array | float = 0.0) -> "Readout":
        """The layer whose scores are alpha * scores + beta, with one alpha for each class."""
        assert self.gate is None, "scaling would move the gate"
        return Readout(self.weight * alpha[:, None], self.bias * alpha + beta, self.normalize)

    def folded(self, table: Table, group_sizes: Sequence[int]) -> "Readout":
        return self.scaled(*table.per_class(group_sizes))

    def select(self, chosen: Array) -> "Readout":
        arrays = {key: each for key, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **{key: each[chosen] for key, each in arrays.items()})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Affine:
    """scores * alpha + beta, plus scores @ gather @ spread if there is a `mixing`."""

    alpha: Array  # classes
    beta: Array  # classes
    mixing: tuple[Array, Array] | None = None  # gather: classes x k, spread: k x classes

    def __call__(self, scores: Array) -> Array:
        return self.linear(scores) + self.beta

    def linear(self, rows: Array) -> Array:
        """The map without its shift, as it acts on a features x classes weight."""
        mapped: Array = rows * self.alpha
        return mapped + rows @ self.mixing[0] @ self.mixing[1] if self.mixing else mapped
