"""Setting the discriminant's temperature, so that confidence means accuracy.

The evidence is one curve: at each of TEMPERATURES times a scale, the weighted sum over tested
images of their confidence, less 1 if they were right. The temperature is where it crosses zero.
Being a sum, it follows the statistics through learning, forgetting and merging.

As images accumulate, the covariance is shrunk less and all scores grow. The old classes' spread
shows by how much, and the scale follows. An image weighs as the square of the model's size when
it was tested, so that evidence from a much smaller model fades.
"""

from collections.abc import Sequence

import numpy as np

from adbic_models.heads.leave_one_out import CrossValidation
from adbic_models.heads.statistics import Statistics
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import softmax

TEMPERATURES = np.geomspace(2**-1, 2**15, 65)
CLASS_IMAGES = 20  # More of one class would only show how easy that class is.
MOST_IMAGES = 2000
SLOPE = 0.25  # The usual fall in confidence as the temperature's logarithm grows by 1.
LONE_IMAGE_MARGIN = 2.0


def image_weight(counts: Array) -> float:
    """Of an image that is tested in a model with these class counts."""
    return float(np.minimum(counts, CLASS_IMAGES).sum()) ** 2


def weights_for(statistics: Statistics, labels: Array) -> Array:
    """Of tested images. Past MOST_IMAGES, a few stand for their neighbours."""
    stride = max(1, -(-len(labels) // MOST_IMAGES))
    shares = np.minimum(1, CLASS_IMAGES / np.bincount(labels).clip(1))[labels]
    weights = shares * stride * (np.arange(len(labels)) % stride == 0)
    result: Array = (weights * image_weight(statistics.counts)).astype("f4")
    return result


def add_evidence(statistics: Statistics, tested: CrossValidation, weights: Array) -> Statistics:
    """Negative `weights` take it out again."""
    if not (used := weights != 0).any():
        return statistics
    scores, evidence = tested.scores[used], statistics.evidence
    grid = (statistics.scale * TEMPERATURES).astype("f4")
    confidence = np.array([softmax(scores / each).max(1) for each in grid], "f8")
    if evidence is None:
        # Laplace's rule, one more right and one more wrong: a few right answers prove little.
        evidence = image_weight(statistics.counts) * (2 * confidence.mean(1) - 1)
    errors = confidence - (scores.argmax(1) == tested.labels[used])
    return statistics.with_calibration(evidence=evidence + errors @ weights[used])


def scale_after(before: Statistics, after: Statistics, columns: Array) -> float:
    """The scale of `before`'s evidence in `after`, which has its classes at `columns`, or -1."""
    kept = columns >= 0
    if before.evidence is None or kept.sum() < 2:
        return before.scale
    then = (kept.all() and before.spread) or _spread(before.solved.offsets[kept])
    return before.scale * _spread(after.solved.offsets[columns[kept]]) / then


def pool_evidence(total: Statistics, parts: Sequence[tuple[Statistics, Array, int]]) -> Statistics:
    """`total`, which is `pool(parts)`, with the evidence of them all."""
    logs, scale = np.log(TEMPERATURES), scale_after(parts[0][0], total, parts[0][1])
    curves = [
        sign * np.interp(logs + np.log(scale / scale_after(part, total, at)), logs, part.evidence)
        for part, at, sign in parts
        if part.evidence is not None
    ]
    return total.with_calibration(evidence=np.sum(curves, 0) if curves else None, scale=scale)


def calibrate(statistics: Statistics) -> Statistics:
    """Set the temperature from the evidence."""
    spread, least = _spread(statistics.solved.offsets), statistics.least_temperature
    if statistics.evidence is None:
        # With one image a class none can be tested. This guess suits reference data on average.
        temperature = least * spread / (LONE_IMAGE_MARGIN * np.sqrt(len(statistics.counts)))
    else:
        # A difference of curves may wobble, and there must be one crossing.
        falling = np.minimum.accumulate(statistics.evidence)
        temperature = statistics.scale * np.exp(np.interp(0, -falling, np.log(TEMPERATURES)))
    return statistics.with_calibration(temperature=max(float(temperature), least), spread=spread)


def evidence_for(counts: Array, temperature: float) -> Array | None:
    """Unweighted evidence that upholds a temperature which was set some other way."""
    images = np.minimum(counts - 1, CLASS_IMAGES).sum()
    curve: Array = images * SLOPE * np.tanh(np.log(temperature / TEMPERATURES))
    return curve if images else None


def _spread(offsets: Array) -> float:
    """The mean squared Mahalanobis distance of classes from their centroid."""
    return max(float(offsets.var(0).sum()), 1e-12)
