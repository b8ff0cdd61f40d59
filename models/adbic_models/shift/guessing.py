"""Labels for a new camera's images, from the model's scores and from each other.

The shift adds much the same to every image's scores, so their mean is taken off, and the classes
are partly balanced. Then each image hears what all the others make of it. Balancing hands images
to classes that are absent, by splitting a group of like images. The others then disagree with
those labels, which is how it is known to have gone too far.
"""

import numpy as np

from adbic_models.readout import unit_length
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import softmax

# These were chosen on other shifts than those that docs/cameras.md reports.
# Ever bolder trials: the share of the mean score to take off, the share of the balancing to do,
# and the agreement that may be lost beside the trial before.
TRIALS = (0.5, 0.0, 0.0), (1.0, 0.5, 0.1), (1.0, 0.8, 0.015)
RIDGE, COMMON = 0.3, 0.1  # of the regression's kernel
OWN_WEIGHT, OTHERS_WEIGHT = 1.5, 8.0  # of a score's deviation, and of a unanimous vote
ROUNDS, BALANCING_STEPS = 6, 15


def guess_labels(unit: Array, scores: Array) -> Array:
    """For images with these features of unit length, and these scores."""
    votes = _votes(unit)
    scores = scores - scores.mean(1, keepdims=True)
    scores = (scores + votes @ scores) / 2
    scores /= max((scores - scores.mean(0)).std(), 1e-12)
    labels: Array = scores.argmax(1)
    agreement = -np.inf
    for centring, evenness, tolerance in TRIALS:
        trial = _settle(scores - centring * scores.mean(0), votes, evenness)
        if (agreed := (votes * (trial[:, None] == trial)).sum(1).mean()) < agreement - tolerance:
            break
        labels, agreement = trial, agreed
    return labels


def _votes(unit: Array) -> Array:
    """Row i weighs the others' labels as a ridge regression would that had not seen image i."""
    centred = unit_length(unit - unit.mean(0)).astype("f8")
    inverse = np.linalg.inv(centred @ centred.T + COMMON + RIDGE * np.eye(len(unit)))
    votes: Array = (np.eye(len(unit)) - inverse / inverse.diagonal()[:, None]).astype("f4")
    return votes


def _settle(scores: Array, votes: Array, evenness: float) -> Array:
    shares = _balanced(2 * OWN_WEIGHT * scores, evenness)
    for _ in range(ROUNDS):
        shares = _balanced(OWN_WEIGHT * scores + OTHERS_WEIGHT * (votes @ shares), evenness)
    labels: Array = shares.argmax(1)
    return labels


def _balanced(scores: Array, evenness: float) -> Array:
    """Their softmax, with a bias that moves the classes' shares this far toward equal."""
    classes, bias = scores.shape[1], np.zeros(scores.shape[1], "f4")
    for _ in range(BALANCING_STEPS if evenness else 0):
        excess = np.log(classes * softmax(scores + bias).mean(0) + 1e-3)
        bias -= evenness * excess + (1 - evenness) * bias
    return softmax(scores + bias)
