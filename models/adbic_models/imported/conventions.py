"""What other tools' files leave unsaid, as their source has it. It is named, never guessed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from adbic_runtime.errors import AdbicError, StrPath
from adbic_runtime.imaging.lists import read_class_names
from adbic_runtime.imaging.preprocessing import Preprocessing

TOOLS = ("facil", "pycil", "avalanche", "mammoth", "timm", "torchvision")
PRESETS = {
    "facil-cifar100": Preprocessing(
        32, 32, mean=(0.5071, 0.4866, 0.4409), std=(0.2009, 0.1984, 0.2023)
    ),
    "pycil-cifar100": Preprocessing(
        32, 32, mean=(0.5071, 0.4867, 0.4408), std=(0.2675, 0.2565, 0.2761)
    ),
    "avalanche-cifar100": Preprocessing(
        32, 32, mean=(0.5071, 0.4865, 0.4409), std=(0.2673, 0.2564, 0.2762)
    ),
    "imagenet": Preprocessing(224, 256),
}
PRESETS["mammoth-cifar100"] = PRESETS["pycil-cifar100"]
TRANSFORM_THEIR_INPUT = ("torchvision:googlenet", "torchvision:inception_v3")


def with_transform_input(rule: Preprocessing, backbone: str) -> Preprocessing:
    """With torchvision's weights, two models turn ImageNet's normalisation into (x - 0.5) / 0.5."""
    if backbone not in TRANSFORM_THEIR_INPUT:
        return rule
    usual = PRESETS["imagenet"]
    ratio = np.divide(rule.std, usual.std)
    mean, std = rule.mean + ratio * np.subtract(0.5, usual.mean), ratio * 0.5
    return replace(rule, mean=tuple(mean.tolist()), std=tuple(std.tolist()))


@dataclass(frozen=True)
class Classes:
    names: list[str]  # by the data set's labels
    order: list[int]  # those labels, in the order that they were learned
    group_sizes: list[int]  # empty if the file must say

    @classmethod
    def of(
        cls,
        names: StrPath | Iterable[str] | None,
        order: str | Iterable[int] | None,
        sizes: Sequence[int] | None,
        incremental: bool,
    ) -> "Classes":
        """A model that is not `incremental` is taken to have one group, in the order listed."""
        if names is None:
            raise AdbicError("does not record its class names; give --classes")
        if incremental and order is None:
            raise AdbicError("does not record its class order; give --order")
        listed = read_class_names(Path(names)) if isinstance(names, str | PathLike) else list(names)
        if not listed or len(set(listed)) < len(listed):
            raise AdbicError("--classes must name each class once, one a line")
        if not isinstance(order, str):
            order = "listed" if order is None else ",".join(map(str, order))
        learned = class_order(order, len(listed))
        return cls(listed, learned, list(sizes or ([] if incremental else [len(learned)])))

    def groups(self, sizes_in_file: list[int] | None = None) -> list[list[str]]:
        sizes = self.group_sizes or sizes_in_file
        if not sizes:
            raise AdbicError("does not record its group sizes; give --groups")
        if sizes_in_file and sizes != sizes_in_file:
            raise AdbicError(f"its groups are {sizes_in_file}, not {sizes}")
        if sum(sizes) > len(self.order):
            raise AdbicError(f"has {sum(sizes)} classes, but only {len(self.order)} are named")
        learned = iter(self.order)
        return [[self.names[next(learned)] for _ in range(size)] for size in sizes]


def class_order(spec: str, classes: int) -> list[int]:
    """`listed`, `pycil` (its shuffle with seed 1993), or labels separated by commas."""
    if spec == "listed":
        return list(range(classes))
    if spec == "pycil":
        return [int(label) for label in np.random.RandomState(1993).permutation(classes)]
    parts = [part.strip() for part in spec.strip("[] ").split(",")]
    order = [int(part) for part in parts if part.isdecimal() and int(part) < classes]
    if len(set(order)) != len(parts):
        raise AdbicError(f"--order must be listed, pycil, or different labels below {classes}")
    return order
