"""Backbones that torch runs."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch

from adbic_models.backbones.base import Backbone, Pixels
from adbic_models.backbones.hardware import computing
from adbic_models.backbones.network import Network
from adbic_models.memory import Memory
from adbic_runtime.files import Array


@dataclass
class TorchBackbone(Backbone):
    """Another tool trained it, so its features are fixed."""

    network: Network

    runs_in_torch = True

    def __post_init__(self) -> None:
        network = self.network
        self.name, self.preprocessing = network.backbone_name, network.preprocessing
        self.batch, self.early_exit_features = network.batch, network.early_exit_features

    def extract(
        self, pixels_at: Pixels, count: int, threads: int | None = None, device: str | None = None
    ) -> Array:
        with computing(threads, device) as where:
            self.network.to(where, memory_format=torch.channels_last)  # type: ignore[call-overload]
            return self.network.features(pixels_at, count)


@dataclass
class TrainableBackbone(TorchBackbone):
    """With all that its method needs to learn another state."""

    flip: bool = True
    # What the method keeps between states: a row for each class, and a row for each group.
    class_notes: dict[str, Array] = field(default_factory=dict)
    state_notes: dict[str, Array] = field(default_factory=dict)
    memory: Memory | None = None  # the only place for images, and only if they were asked for
    own_weights: bool = False  # Every state must start from the user's --weights.

    trainable = True

    def exemplars(self, classes: int) -> tuple[Array, Array] | None:
        if (memory := self.memory) and memory.holds_images and len(set(memory.labels)) == classes:
            return memory.features(self.network), memory.labels
        return None

    def with_group(self, classes: int) -> Self:
        network = self._with_own_head()
        network.head.grow(classes, trained=False)
        notes = _padded(self.class_notes, classes), _padded(self.state_notes, 1)
        return replace(self, network=network, class_notes=notes[0], state_notes=notes[1])

    def select(self, chosen: Array, group_sizes: Sequence[int]) -> Self:
        masks = np.split(chosen, np.cumsum(group_sizes)[:-1])
        network, states = self._with_own_head(), np.array([mask.any() for mask in masks])
        network.head.keep(masks)
        return replace(
            self,
            network=network,
            class_notes={key: note[chosen] for key, note in self.class_notes.items()},
            state_notes={key: note[states] for key, note in self.state_notes.items()},
            memory=self.memory and self.memory.select(chosen),
        )

    def _with_own_head(self) -> Network:
        """A network whose last layer can be changed without touching this one's."""
        return copy.deepcopy(self.network, {id(self.network.backbone): self.network.backbone})


def _padded(notes: dict[str, Array], rows: int) -> dict[str, Array]:
    return {
        key: np.concatenate([note, np.zeros((rows, *note.shape[1:]), note.dtype)])
        for key, note in notes.items()
    }
