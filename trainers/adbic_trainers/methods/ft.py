"""Plain fine-tuning. It forgets the most, and is the baseline."""

import torch

from adbic_runtime.files import Array
from adbic_trainers.methods.base import Method


class FineTuning(Method):
    def after_state(self, features: Array, labels: Array) -> None:
        """Note what FT+ and SIW read, so that one run serves all three."""
        trained, old = self.state.network.head.readout(), self.state.old_classes
        learned = {
            "initial_weight": trained.weight[old:],
            "initial_bias": trained.bias[old:],
            "mean_top_score": trained(features).max(1).mean()[None],
        }
        notes = self.state.notes
        for key, values in learned.items():
            notes[key] = torch.cat([notes.get(key, torch.empty(0)), torch.tensor(values)])
