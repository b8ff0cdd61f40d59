"""New classes added to a last layer that was trained elsewhere, with none of its images.

The imported rows stay, and a class with images gets a row on their scale, so the whole is still
one linear layer. With u an image's features at unit length, A the covariance within classes, and
m a class's mean less the centroid of the imported classes, that row measures

    z = m' inverse(A) (u - centroid) / |m|,  where |m|^2 = m' inverse(A) m.

z counts standard deviations toward the class, and the imported scores are put in deviations too.
The class wins if z has covered a share of |m|, unless the imported layer is surer than it usually
is on that class's images.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from adbic_models.heads.base import Head
from adbic_models.heads.discriminant import shrunk_covariance
from adbic_models.heads.leave_one_out import CrossValidation, in_classes
from adbic_models.heads.statistics import Statistics, pool
from adbic_models.readout import NORM_FLOOR, Readout, unit_length
from adbic_runtime.bias import BiasStatus
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import softmax

# Chosen on validation images, over ImageNet, fine-tuned and logistic last layers.
OLD_WEIGHT = 1.5  # A deviation of an imported score counts as this many of z.
THRESHOLD = 0.6  # the share of |m|, for classes of the same kind as the old ones
RIVALRY = 0.75  # the share of the old layer's usual score on a class that is forgiven
OWN_SHARE = 0.5  # of a new class's threshold; the rest is the mean of all classes'
RIDGE = 0.5  # of the mean variance of an imported score
CLASS_PART = 0.15  # of the mean of a lone class, which is taken to be its own
ROW_IMAGES = 10.0  # An imported row is believed as much as this many images of its class.
LABELLING_ROUNDS = 2
SURE_MARGIN = 2.0  # over every imported score, for an unlabelled image to count as a new class
# To count as an imported class, it must reach
LEAST_SCORE = 0.8  # of what the old layer gives images that are not its own,
LEAST_KINSHIP = 0.6  # of the way from the origin to the old centroid,
MOST_SPREAD = 2.0  # and lie within this many times the known images' squared distance from there.
FOLDS = 5


@dataclass(frozen=True)
class ImportedHead(Head):
    """The first classes have imported rows, and all later ones statistics. Some may have both."""

    layer: Readout
    mean_row: Readout  # of `layer` when its first images came
    columns: Array  # of the classes in `statistics`
    rivals: Array  # for each of those, the mean on its images of the best other imported score

    kind = "imported"

    @classmethod
    def of(cls, layer: Readout, bias_status: BiasStatus = "uncorrected") -> Self:
        mean_row = Readout(layer.weight.mean(0, keepdims=True), layer.bias.mean(0, keepdims=True))
        statistics = Statistics.empty(layer.weight.shape[1], 1.0)
        return cls(statistics, bias_status, layer, mean_row, np.empty(0, int), np.empty(0, "f4"))

    @property
    def imported_classes(self) -> int:
        return len(self.layer.bias)

    @property
    def classes(self) -> int:
        return int(self.columns.max(initial=self.imported_classes - 1)) + 1

    def add(self, features: Array, labels: Array, sign: int = 1) -> Self:
        if not len(labels):
            return self
        columns = np.union1d(self.columns, labels)
        old, rows = (np.searchsorted(columns, each) for each in (self.columns, labels))
        statistics = pool([(self.statistics, old, 1)], len(columns)).add(features, rows, sign)
        scores, own = self._centred()(features), np.flatnonzero(labels < self.imported_classes)
        scores[own, labels[own]] = scores[own].min(1)
        sums = sign * np.bincount(rows, scores.max(1), len(columns)).astype(float)
        sums[old] += self.rivals * self.statistics.counts
        kept = statistics.counts > 0
        rivals = (sums[kept] / statistics.counts[kept]).astype("f4")
        return replace(
            self, statistics=statistics.select(kept), columns=columns[kept], rivals=rivals
        )

    def remove(self, features: Array, labels: Array, weights: Array) -> Self:
        return self.add(features, labels, -1)

    def select(self, chosen: Array) -> Self:
        if not chosen[: self.imported_classes].any():
            raise AdbicError("must keep one of the classes that it was imported with")
        layer, kept = self.layer.select(chosen[: self.imported_classes]), chosen[self.columns]
        if not self.statistics.images:
            return self.of(layer, self.bias_status)
        columns = np.cumsum(chosen)[self.columns[kept]] - 1
        statistics, rivals = self.statistics.select(kept), self.rivals[kept]
        return replace(self, statistics=statistics, layer=layer, columns=columns, rivals=rivals)

    def cross_validate(self, features: Array, labels: Array) -> CrossValidation:
        """In folds. Files in a row share one, as near-duplicates should."""
        folds, scores = np.full(len(labels), -1), np.zeros((len(labels), self.classes))
        for members in in_classes(labels):
            if len(members) > 1:
                folds[members] = np.arange(len(members)) * FOLDS // len(members)
        tested = np.flatnonzero(folds >= 0)
        for out in (folds == fold for fold in np.unique(folds[tested])):
            scores[out] = self.add(features[out], labels[out], -1).readout(features[out])
        return CrossValidation(tested, labels[tested], scores[tested])

    def probabilities(self, features: Array) -> Array:
        return softmax(self.readout(features))

    def means_of(self, labels: Array) -> Array:
        return super().means_of(np.searchsorted(self.columns, labels))

    def guess_labels(self, features: Array, least_images: int) -> Array:
        """For unlabelled images, the class that each should count as, or else -1.

        No class gets a first mean from under `least_images`, as they could be redrawn from it.
        """
        old, labels = self.imported_classes, np.full(len(features), -1)
        if not len(self.columns) or not len(features):
            return labels
        plausible = self._could_be_old(features)
        for _ in range(LABELLING_ROUNDS):
            scores = self.add(features[labels >= 0], labels[labels >= 0]).readout(features)
            labels, margins = scores.argmax(1), scores.max(1) - scores[:, :old].max(1)
            sure = np.where(labels < old, plausible, margins > SURE_MARGIN)
            enough = np.bincount(labels, sure)[labels] >= least_images
            labels[~sure | ~(enough | np.isin(labels, self.columns))] = -1
        return labels

    def _could_be_old(self, features: Array) -> Array:
        """The old layer gives a class to anything, so other pictures must be kept out."""
        known, unit = self.statistics, unit_length(features)
        centroid, _, _ = self._old_centroid(self._covariance())
        spread = np.trace(known.covariance) + np.square(known.means - centroid).sum(1).mean()
        near: Array = np.square(unit - centroid).sum(1) < MOST_SPREAD * spread
        near &= unit @ centroid > LEAST_KINSHIP * centroid @ centroid
        near &= self._centred()(features).max(1) > LEAST_SCORE * self.rivals.mean()
        return near

    @cached_property
    def readout(self) -> Readout:
        if not len(self.columns):
            return self.layer
        counts, layer, covariance = self.statistics.counts, self._unit_layer, self._covariance()
        centroid, kinship, deviation = self._old_centroid(covariance)
        offsets = self.statistics.means - centroid
        directions = np.linalg.solve(covariance, offsets.T).T
        lengths = np.sqrt((directions * offsets).sum(1).clip(NORM_FLOOR))
        # The mean of a few images lies too far out.
        reach = lengths - len(centroid) / counts / lengths
        scale = deviation / OLD_WEIGHT
        rows = scale * directions / lengths[:, None]
        shifts = RIVALRY * self.rivals - scale * THRESHOLD * kinship * reach
        is_new = self.columns >= self.imported_classes
        shifts = shifts.mean() + OWN_SHARE * is_new * (shifts - shifts.mean()) - rows @ centroid

        added = self.classes - self.imported_classes
        weight, bias = np.pad(layer.weight, ((0, added), (0, 0))), np.pad(layer.bias, (0, added))
        share = np.where(is_new, 1, counts / (counts + ROW_IMAGES))
        weight[self.columns] += share[:, None] * (rows - weight[self.columns])
        bias[self.columns] += share * (shifts - bias[self.columns])
        return Readout(weight, bias, normalize=True)

    def _centred(self) -> Readout:
        layer, mean = self.layer, self.mean_row
        return Readout(layer.weight - mean.weight, layer.bias - mean.bias, layer.normalize)

    @cached_property
    def _unit_layer(self) -> Readout:
        """Scaled by the features' usual length, the layer scores unit-length ones as before."""
        layer, known = self._centred(), self.statistics
        length = 1 if layer.normalize else np.average(known.lengths, weights=known.counts)
        return Readout(np.float32(length) * layer.weight, layer.bias, normalize=True)

    def _covariance(self) -> Array:
        known = self.statistics
        return shrunk_covariance(known.means, known.covariance, known.images)[0].astype("f4")

    def _old_centroid(self, covariance: Array) -> tuple[Array, float, float]:
        """Where the old classes' images centre, how near that is, and their scores' deviation.

        A layer favours no class on the mean of its training images. So the centroid is taken to be
        the point nearest the known means at which its scores are level. The kinship is 1 if that
        takes no step, as for more classes of one kind, and 0 if it leads as far as the origin.
        """
        weight, mean = self._unit_layer.weight, self.statistics.means.mean(0)
        shaped = weight @ covariance
        variance = max(float((shaped * weight).sum(1).mean()), NORM_FLOOR)
        scores = weight @ mean + self._unit_layer.bias
        # The same ridge regression either way, in whichever space is smaller.
        few = len(weight) < len(mean)
        gram = shaped @ weight.T if few else shaped.T @ weight
        gram.flat[:: len(gram) + 1] += RIDGE * variance
        step = np.linalg.solve(gram, scores if few else scores @ shaped)
        step = step @ shaped if few else step
        kinship = max(0.0, 1 - float(step @ step) / max(float(mean @ mean), NORM_FLOOR))
        # The mean of a few classes has also a part that no other class shares.
        return (mean - step) * (1 - CLASS_PART / len(self.columns)), kinship, variance**0.5
