"""What a method can change about plain training. It has no loop of its own."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from adbic_models.network import Network
from adbic_runtime.files import Array
from adbic_runtime.readout import Readout


@dataclass(frozen=True)
class State:
    network: Network  # its head already has the new group
    teacher: Network | None  # the last state's network, in evaluation mode
    group_sizes: list[int]
    notes: dict[str, Tensor]  # kept for the next state; a row for each class, or for each state

    @property
    def old_classes(self) -> int:
        return sum(self.group_sizes[:-1])


class Method:
    head = "linear"
    # Picks the recipe's schedule. Methods that share it train alike, and differ in `readout`.
    training = "ft"
    # If set, every state starts from nothing, on the images of all classes so far.
    needs_old_images = False
    # If set, nothing is trained and the statistics' discriminant is the head. As features then
    # never move, an old class can be given more images.
    frozen = False

    def __init__(self, state: State) -> None:
        self.state = state

    def before_state(self, features: Array, labels: Array) -> None:
        """Called from state 2 on, with the teacher's features of the new images."""

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        network = self.state.network
        return F.cross_entropy(network.head(network(pixels)), labels)

    def after_state(self, features: Array, labels: Array) -> None:
        """Called with the trained network's features of the new images."""

    def readout(self) -> Readout:
        """The last layer that gives the method's raw scores."""
        return self.state.network.head.readout()
