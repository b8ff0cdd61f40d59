"""Heads that have statistics of every class."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from adbic_models.heads import calibration
from adbic_models.heads.base import Head
from adbic_models.heads.in_distribution import InDistribution
from adbic_models.heads.leave_one_out import CrossValidation, leave_one_out
from adbic_models.readout import Readout, unit_length
from adbic_runtime.bias import BiasStatus
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import softmax


@dataclass(frozen=True)
class GaussianHead(Head):
    """Its last layer is the discriminant of its statistics."""

    bias_status: BiasStatus = "realigned"

    kind = "gaussian"

    @property
    def readout(self) -> Readout:
        return self.discriminant

    @cached_property
    def discriminant(self) -> Readout:
        return self.statistics.discriminant()

    @cached_property
    def in_distribution(self) -> InDistribution:
        return InDistribution.of(self.statistics, self.discriminant, self.statistics.temperature)

    def add(self, features: Array, labels: Array) -> Self:
        return replace(self, statistics=self.statistics.add(features, labels))

    def remove(self, features: Array, labels: Array, weights: Array) -> Self:
        tested = self.cross_validate(features, labels)
        statistics = calibration.add_evidence(self.statistics, tested, -weights[tested.indices])
        return replace(self, statistics=statistics.add(features, labels, -1))

    def select(self, chosen: Array) -> Self:
        return replace(self, statistics=self.statistics.select(chosen))

    def cross_validate(self, features: Array, labels: Array) -> CrossValidation:
        return leave_one_out(self.statistics, features, labels)

    def probabilities(self, features: Array) -> Array:
        scores = self.discriminant(features)
        known = self.in_distribution(unit_length(features), scores.argmax(1))
        result: Array = softmax(scores) * known[:, None]
        return result

    def calibrate(
        self, before: Head, columns: Array, tested: CrossValidation
    ) -> tuple[Self, Array]:
        scale = calibration.scale_after(before.statistics, self.statistics, columns)
        statistics = self.statistics.with_calibration(scale=scale)
        weights = calibration.weights_for(statistics, tested.labels)
        statistics = calibration.calibrate(calibration.add_evidence(statistics, tested, weights))
        return replace(self, statistics=statistics), weights


@dataclass(frozen=True, kw_only=True)
class TrainedHead(GaussianHead):
    """With the last layer that its method trained, which a correction may replace or scale."""

    layer: Readout

    kind = "trained"

    @property
    def readout(self) -> Readout:
        return self.layer

    def select(self, chosen: Array) -> Self:
        return replace(super().select(chosen), layer=self.layer.select(chosen))

    def realigned(self) -> GaussianHead:
        return GaussianHead(self.statistics)
