"""All that a method can see and change while it learns one state."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from adbic_models.backbones.network import Network
from adbic_models.heads.statistics import Statistics
from adbic_models.memory import Memory, choose_exemplars
from adbic_runtime.files import Array
from adbic_trainers.dataset import Images


@dataclass
class State:
    network: Network  # its head already has the new group
    teacher: Network | None  # the last state's network, in evaluation mode
    group_sizes: list[int]
    # Kept for the next state: a row for each class, and a row for each group.
    class_notes: dict[str, Array] = field(default_factory=dict)
    state_notes: dict[str, Array] = field(default_factory=dict)
    statistics: Statistics | None = None  # of the old classes
    memory: Memory | None = None  # the last state's until training ends
    capacity: int = 0  # of the next memory, in images
    selection: str = "herding"
    flip: bool = True
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    @property
    def old_classes(self) -> int:
        return sum(self.group_sizes[:-1])

    def note_classes(self, key: str, rows: Array) -> None:
        """`rows` are those of the last classes: the new ones, or all. Earlier rows stay."""
        _note(self.class_notes, key, rows, sum(self.group_sizes))

    def note_state(self, key: str, row: Array) -> None:
        _note(self.state_notes, key, row[None], len(self.group_sizes))

    def next_memory(
        self,
        images: Images,
        features: Array,
        capacity: int,
        pack: Callable[[Array], Array] = np.asarray,
    ) -> Memory:
        """Classes share `capacity` items evenly. `pack` turns pixels into items."""
        each = capacity // sum(self.group_sizes)
        chosen = choose_exemplars(features, images.labels, each, self.selection, self.rng)
        items, labels = pack(images.pixels(chosen)), images.labels[chosen]
        if self.memory:
            old = self.memory.trimmed(each)
            items, labels = np.concatenate([old.items, items]), np.concatenate([old.labels, labels])
        return Memory(self.capacity, self.selection, items, labels)

    def exemplars(self) -> tuple[Array, Array]:
        """Features and labels of the memory."""
        assert self.memory
        return self.memory.features(self.network), self.memory.labels


def _note(notes: dict[str, Array], key: str, rows: Array, total: int) -> None:
    earlier = notes.get(key, np.zeros((total, *rows.shape[1:])))[: total - len(rows)]
    notes[key] = np.concatenate([earlier, rows], dtype=np.float32)
