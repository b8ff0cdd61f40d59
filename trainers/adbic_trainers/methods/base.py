"""What a method can change about plain training. It has no loop of its own."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor
from torch.nn import functional as F

from adbic_models.memory import Memory
from adbic_models.readout import Readout
from adbic_runtime.files import Array
from adbic_trainers.dataset import Images
from adbic_trainers.methods import plugins
from adbic_trainers.methods.description import Plugin
from adbic_trainers.methods.state import State

SOFTENING = 2.0


class Method:
    """The hooks stand in the order that they are called."""

    def __init__(self, state: State, stacked: Sequence[Plugin] = ()) -> None:
        self.state, self.plugins = state, stacked

    def first_state(self, images: Images) -> None:
        """Called at state 1, before training."""

    def before_state(self, features: Array, labels: Array) -> None:
        """Called from state 2 on, before training, with the teacher's features."""

    def for_training(self, images: Images) -> Images:
        """Those of the new images and the memory's that the loop may see."""
        return images

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.state.network.scores(pixels), labels)

    def remember(self, images: Images, features: Array) -> Memory:
        """The next memory, from the last one and the new images."""
        return self.state.next_memory(images, features, self.state.capacity)

    def after_state(self, features: Array, labels: Array) -> None:
        """Called with the trained network's features of the new images and the old memory's."""

    def last_layer(self) -> Readout:
        return self.state.network.head.readout()

    def readout(self) -> Readout:
        """The method's scores as its paper defines them: its last layer, then its plug-ins."""
        readout = self.last_layer()
        for name in filter(None, (plugin.layer for plugin in self.plugins)):
            readout = getattr(plugins, name)(readout, self.state)
        return replace(readout, weight=readout.weight.astype("f4"), bias=readout.bias.astype("f4"))


def softened_loss(scores: Tensor, old_scores: Tensor) -> Tensor:
    """Defence Eq. 1: cross-entropy between softened softmaxes, over the old classes."""
    aim = (old_scores.detach().float() / SOFTENING).softmax(1)
    return F.cross_entropy(scores[:, : aim.shape[1]].float() / SOFTENING, aim)
