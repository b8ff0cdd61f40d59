"""The exemplars that a method with a memory keeps, and how they are chosen."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from adbic_models.readout import unit_length
from adbic_runtime.files import Array

if TYPE_CHECKING:
    from adbic_models.backbones.network import Network


@dataclass(frozen=True)
class Memory:
    capacity: int  # in images
    selection: str
    items: Array  # uint8 images, each class's best first; or codes, if there is a codebook
    labels: Array
    codebook: Array | None = None

    @property
    def holds_images(self) -> bool:
        return self.codebook is None

    def features(self, network: "Network") -> Array:
        return network.features(self.items.__getitem__, len(self.items))

    def where(self, chosen: Array) -> "Memory":
        return replace(self, items=self.items[chosen], labels=self.labels[chosen])

    def trimmed(self, each: int) -> "Memory":
        """The first `each` of every class. Labels ascend, so a search finds each class's start."""
        places = np.arange(len(self.labels)) - np.searchsorted(self.labels, self.labels)
        return self.where(places < each)

    def select(self, chosen: Array) -> "Memory":
        """`chosen` masks the classes. The rest lose their exemplars, and columns close up."""
        kept = self.where(chosen[self.labels])
        return replace(kept, labels=np.cumsum(chosen)[kept.labels] - 1)


def herd(features: Array, count: int) -> Array:
    """Eq. 2: each next exemplar brings the exemplars' mean nearest to the class's mean."""
    unit = unit_length(features)
    mean = unit.mean(0)
    # All have length 1, so the nearest to the shortfall has the largest product with it.
    shortfall, free, chosen = mean.copy(), np.ones(len(unit), bool), []
    for _ in range(min(count, len(unit))):
        best = np.where(free, unit @ shortfall, -np.inf).argmax()
        shortfall += mean - unit[best]
        free[best] = False
        chosen.append(best)
    return np.array(chosen, int)


def choose_exemplars(
    features: Array, labels: Array, each: int, selection: str, rng: np.random.Generator
) -> Array:
    """The indices of up to `each` exemplars of every class, class by class and best first."""
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    if selection == "random":
        return np.concatenate([rng.permutation(members)[:each] for members in classes])
    return np.concatenate([members[herd(features[members], each)] for members in classes])
