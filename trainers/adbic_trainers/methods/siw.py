"""SIW, standardisation of initial weights (Belouadah et al., 2020; defence Eq. 10 and 11)."""

import numpy as np

from adbic_runtime.readout import Readout
from adbic_trainers.methods.ftplus import FineTuningPlus


class Siw(FineTuningPlus):
    def readout(self) -> Readout:
        """score = (f . (w - mean(w)) / std(w) + b) * mu(this state) / mu(the class's state)"""
        initial = super().readout()
        centred = initial.weight - initial.weight.mean(1, keepdims=True)
        standardised = Readout(centred / centred.std(1, keepdims=True), initial.bias)
        confidence = self.state.notes["mean_top_score"].numpy()
        # A state of one class can leave a mean score of zero or less, which gives no ratio.
        usable = (confidence > 0) & (confidence[-1] > 0)
        ratios = np.divide(confidence[-1], confidence, out=np.ones_like(confidence), where=usable)
        return standardised.scaled(np.repeat(ratios, self.state.group_sizes))
