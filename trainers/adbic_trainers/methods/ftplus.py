"""FT+ (Masana et al., 2021; thesis 5.1.2): each group keeps the weights it was learned with."""

from adbic_runtime.readout import Readout
from adbic_trainers.methods.ft import FineTuning


class FineTuningPlus(FineTuning):
    def readout(self) -> Readout:
        notes = self.state.notes
        return Readout(notes["initial_weight"].numpy(), notes["initial_bias"].numpy())
