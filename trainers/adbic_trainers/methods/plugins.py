"""Plug-ins: each turns one last layer into another. Equation numbers are the defence's."""

from dataclasses import replace

import numpy as np

from adbic_models.corrections.fitting import fit_on_memory
from adbic_models.heads.statistics import measure
from adbic_models.readout import Readout, unit_length
from adbic_trainers.methods.state import State

NEM_SHARPNESS = 20.0  # Spreads cosines into usable confidences; it changes no answer.


def nearest_mean(readout: Readout, state: State) -> Readout:
    """Eq. 3. Between vectors of unit length, the nearest has the largest product."""
    means = unit_length(measure(*state.exemplars()).means)
    return Readout(NEM_SHARPNESS * means, np.zeros(len(means)), normalize=True)


def initial_weights(readout: Readout, state: State) -> Readout:
    """Each group keeps the weights that it was first learned with."""
    return Readout(state.class_notes["initial_weight"], state.class_notes["initial_bias"])


def standardised(readout: Readout, state: State) -> Readout:
    """Eq. 10: w = (w - mean(w)) / std(w), for each class."""
    centred = readout.weight - readout.weight.mean(1, keepdims=True)
    return replace(readout, weight=centred / centred.std(1, keepdims=True))


def l2_normalised(readout: Readout, state: State) -> Readout:
    return replace(readout, weight=unit_length(readout.weight))


def mean_calibrated(readout: Readout, state: State) -> Readout:
    """Eq. 11: score * mu(this state) / mu(the class's state), with mu the mean top score."""
    confidence = state.state_notes["mean_top_score"]
    # A sigmoid head, or a state of one class, can leave a mean of zero or less: no ratio then.
    usable = (confidence > 0) & (confidence[-1] > 0)
    ratios = np.divide(confidence[-1], confidence, out=np.ones_like(confidence), where=usable)
    return readout.scaled(np.repeat(ratios, state.group_sizes))


def thresholded(readout: Readout, state: State) -> Readout:
    """Eq. 9: probability * all images / the class's images, which is a shift of its score."""
    counts = state.class_notes["images"].clip(1)
    return replace(readout, bias=readout.bias + np.log(counts.sum() / counts))


def on_memory(readout: Readout, state: State) -> Readout:
    if len(state.group_sizes) < 2:
        return readout
    features, labels = state.exemplars()
    row = fit_on_memory(readout(features), labels, state.group_sizes)
    return readout.scaled(*np.repeat(row, state.group_sizes, 0).T)
