"""A fixed representation (Rebuffi et al., 2017): after state 1, only the last layer learns."""

import numpy as np

from adbic_runtime.files import Array
from adbic_trainers.methods.base import Method


class FixedRepresentation(Method):
    training = "fr"

    def before_state(self, features: Array, labels: Array) -> None:
        state, head = self.state, self.state.network.head
        state.network.backbone.requires_grad_(False)
        # With no image of theirs, a group's weights could only be pushed down.
        present = np.repeat(range(len(state.group_sizes)), state.group_sizes)[labels]
        for group, layers in enumerate(zip(head.weights, head.biases, strict=True)):
            for each in layers:
                each.requires_grad_(group in present)
