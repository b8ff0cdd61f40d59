"""How each learned image would have been scored had it not been learned, in closed form."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from adbic_models.heads.discriminant import Discriminant
from adbic_models.heads.statistics import Statistics
from adbic_models.readout import unit_length
from adbic_runtime.files import Array

# Two images of a class are near-duplicates, as from one visit or one video, if they stray from its
# mean in the same direction: by this many deviations more than images of different classes do,
ALIKE_DEVIATIONS = 6.0
ALIKE_COSINE = 0.3  # or by this cosine, where too few such pairs are at hand.
LEAST_PAIRS = 100
NEAR = 0.1  # They are so too within this share of the usual squared distance inside a class.
SAMPLE = 256
LARGEST_SET = 64
COMPARED_AT_ONCE = 2048


@dataclass(frozen=True)
class CrossValidation:
    """The images that could be tested: a class must have others to learn from."""

    indices: Array  # among the images given
    labels: Array
    scores: Array  # images x classes, at a temperature of 1

    @classmethod
    def empty(cls) -> "CrossValidation":
        return cls(np.empty(0, int), np.empty(0, int), np.empty((0, 1), np.float32))


def leave_one_out(
    statistics: Statistics, features: Array, labels: Array, solved: Discriminant | None = None
) -> CrossValidation:
    """Score images that `statistics` count, each without itself and its near-duplicates.

    `solved` takes the place of their own discriminant.
    """
    if not len(labels):
        return CrossValidation.empty()
    solved = solved or statistics.solved
    centres = solved.centres
    indices, scores = [np.empty(0, int)], [np.empty((0, len(centres)), np.float32)]
    halves, usual = np.square(centres).sum(1) / 2, 2 * np.trace(statistics.covariance)
    cosine = _alike_cosine(statistics, features, labels)
    for members in in_classes(labels):
        label, unit = labels[members[0]], unit_length(features[members])
        count, white = statistics.counts[label], solved.whitened(unit)
        residuals = white - solved.offsets[label]
        plain, towards = white @ centres.T - halves, residuals @ centres.T
        directions = unit_length(residuals)
        handicap = solved.handicap(unit) if solved.handicap else np.zeros((len(unit), 1), "f4")
        # Residuals sum to zero, so those of a few images point apart.
        linked = directions @ directions.T > max(cosine - 1 / max(1, count - 1), cosine / 4)
        for group in connected_sets(linked | (unit @ unit.T > 1 - NEAR * usual / 2)):
            if len(group) < count:
                views = white[group], residuals[group], plain[group], towards[group]
                indices.append(members[group])
                scores.append(_without(solved, count, label, *views) + handicap[group])
    tested = np.concatenate(indices)
    return CrossValidation(tested, labels[tested], np.concatenate(scores))


def in_classes(labels: Array) -> Iterator[Array]:
    """The indices of each class, in parts that are small enough to compare pair by pair."""
    order = np.argsort(labels, kind="stable")
    for members in np.split(order, np.flatnonzero(np.diff(labels[order], prepend=-np.inf)))[1:]:
        yield from np.array_split(members, -(-len(members) // COMPARED_AT_ONCE))


def _alike_cosine(statistics: Statistics, features: Array, labels: Array) -> float:
    stride, solved = max(1, len(labels) // SAMPLE), statistics.solved
    features, labels = features[::stride], labels[::stride]
    if (apart := labels[:, None] != labels).sum() < 2 * LEAST_PAIRS:
        return ALIKE_COSINE
    directions = unit_length(solved.whitened(unit_length(features)) - solved.offsets[labels])
    return ALIKE_DEVIATIONS * float((directions @ directions.T)[apart].std())


def connected_sets(linked: Array) -> list[Array]:
    """Split images into connected sets of bounded size. `linked` is images x images."""
    free, found = np.ones(len(linked), bool), []
    for first in range(len(linked)):
        if not free[first]:
            continue
        free[first], group = False, [first]
        for member in group:
            joining = np.flatnonzero(linked[member] & free)[: LARGEST_SET - len(group)]
            free[joining] = False
            group.extend(joining)
        found.append(np.array(group))
    return found


def _without(
    solved: Discriminant,
    count: int,
    label: int,
    white: Array,
    residuals: Array,
    plain: Array,
    towards: Array,
) -> Array:
    """Scores of g images of a class of n, once they are out of its mean and the covariance.

    With R their whitened residuals, the scatter loses R'(I + 11'/(n - g))R, so by Woodbury a
    squared distance |v|^2 grows by (Rv)' inverse((I - 11'/n) / image_weight - RR') (Rv).
    `plain` holds their scores with nothing left out, and `towards` is R times each centre.
    """
    size = len(white)
    growth = np.zeros((size, size))
    if solved.image_weight:
        kept = (np.eye(size) - 1 / count) / solved.image_weight
        growth = np.linalg.inv(kept - residuals @ residuals.T)
    along = residuals @ white.T  # g x g
    pulled = growth @ towards
    added = (along * (growth @ along)).sum(0)[:, None] - 2 * along.T @ pulled
    scores = plain - (added + (towards * pulled).sum(0)) / 2

    def squared(vectors: Array) -> Array:
        projected = vectors @ residuals.T
        lengths: Array = np.square(vectors).sum(-1) + (projected @ growth * projected).sum(-1)
        return lengths

    move = solved.trust[label] * residuals.sum(0) / (count - size)
    centre = solved.trust[label] * solved.offsets[label] - move
    # The mean of fewer images is noisier than the model's will be, by as much as it moves.
    distance = squared(white - centre) - squared(move)
    scores[:, label] = (np.square(white).sum(1) - distance) / 2
    result: Array = scores.astype(np.float32)
    return result
