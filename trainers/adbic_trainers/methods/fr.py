"""A fixed representation (Rebuffi et al., 2017): after state 1, only the last layer learns."""

from adbic_runtime.files import Array
from adbic_trainers.methods.base import Method


class FixedRepresentation(Method):
    training = "fr"

    def before_state(self, features: Array, labels: Array) -> None:
        network = self.state.network
        network.backbone.requires_grad_(False)
        # With no image of theirs, old classes' weights could only be pushed down.
        for old in (*list(network.head.weights)[:-1], *list(network.head.biases)[:-1]):
            old.requires_grad_(bool(self.state.memory))
