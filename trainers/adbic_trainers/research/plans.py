"""Plans of runs and their references: which classes arrive when, and with which images."""

import hashlib
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, count, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from adbic_models.ledger import Ledger
from adbic_runtime.errors import AdbicError
from adbic_runtime.imaging.folders import class_folders
from adbic_runtime.imaging.lists import read_class_set
from adbic_trainers.settings import Settings

ORDER_SEED = 1993
_FREE_TO_CHANGE = "threads", "device", "allow_tiny_classes"
Files = dict[str, list[str]]
VALIDATION_SHARE = 0.1
# What transfers best to a reference that is held out: see benchmarks/held_out_reference.py.
OBJECTIVE, SHRINKAGE = "likelihood", 0.1


@dataclass(frozen=True)
class Dataset:
    name: str
    train: Files
    test: Files

    @classmethod
    def load(cls, root: Path) -> "Dataset":
        """A folder with train/, and test/ or val/."""
        held_out = next((root / name for name in ("test", "val") if (root / name).is_dir()), None)
        if held_out is None or not (root / "train").is_dir():
            raise AdbicError(f"{root}: a data set needs a train folder, and a test or val folder")
        train, test = class_folders(root / "train"), class_folders(held_out)
        for name in sorted(train.keys() ^ test.keys()):
            raise AdbicError(f"{root}: class {name} is in only one of train and {held_out.name}")
        return cls(root.resolve().name, train, test)

    @classmethod
    def split(cls, root: Path, held_out_share: float) -> "Dataset":
        """A folder of class folders, with a share of each class held out."""
        train, test = {}, {}
        for name, paths in class_folders(root).items():
            if len(paths) < 2:
                raise AdbicError(f"{root / name}: needs two images, one to learn and one to test")
            test[name], train[name] = _take(paths, held_out_share)
        return cls(root.resolve().name, train, test)

    def thinned(self, share: float) -> "Dataset":
        """The same with only a share of each class's training images."""
        train = {name: _take(paths, share)[0] for name, paths in self.train.items()}
        return Dataset(self.name, train, self.test)


def _take(paths: list[str], share: float) -> tuple[list[str], list[str]]:
    """A fixed random share of `paths`, at least one, and the rest."""
    order = np.random.RandomState(0).permutation(len(paths))
    taken, rest = np.split(order, [max(1, int(len(paths) * share))])
    return [paths[index] for index in sorted(taken)], [paths[index] for index in sorted(rest)]


@dataclass(frozen=True)
class Plan:
    dataset: Dataset
    groups: list[list[str]]
    settings: Settings
    out: Path
    reuse: Path | None = None  # a run that was trained alike, whose networks serve this one

    def __post_init__(self) -> None:
        self.settings.check_memory(len(self.class_names))
        if not self.settings.allow_tiny_classes:
            counts = {name: len(self.dataset.train[name]) for name in self.class_names}
            Ledger(self.groups, unrecorded=counts).check_private()

    @property
    def class_names(self) -> list[str]:
        return [name for group in self.groups for name in group]

    def record(self) -> dict[str, Any]:
        """All that decides the result. A run resumes only under the same record."""
        names, contents = hashlib.sha256(), hashlib.sha256()
        for files in (self.dataset.train, self.dataset.test):
            for name in self.class_names:
                found = [(os.path.basename(path), *_identity(path)) for path in files[name]]
                names.update(ascii((name, [each[:2] for each in found])).encode())
                contents.update(b"".join(each[2] for each in found))
        settings = {
            k: each for k, each in asdict(self.settings).items() if k not in _FREE_TO_CHANGE
        }
        digests = {"images": names.hexdigest(), "pixels": contents.hexdigest()}
        return {**settings, "groups": self.groups, **digests}


def sharing_training(plans: Sequence[Plan]) -> list[Plan]:
    """The same plans, where each reuses the first one that trains as it would."""
    trained: dict[object, Path] = {}
    shared = []
    for plan in plans:
        how = plan.settings.description.training, replace(plan.settings, method="")
        source = trained.setdefault((how, id(plan.dataset.train), str(plan.groups)), plan.out)
        shared.append(plan if source == plan.out else replace(plan, reuse=source))
    return shared


def _identity(path: str) -> tuple[int, bytes]:
    """A file's size and the hash of its content. The reader says why one cannot be read."""
    with suppress(OSError):
        content = Path(path).read_bytes()
        return len(content), hashlib.sha256(content).digest()
    return 0, b""


def shuffled(names: Sequence[str], seed: int = ORDER_SEED) -> list[str]:
    ordered = sorted(names)
    return [ordered[index] for index in np.random.RandomState(seed).permutation(len(ordered))]


def even_sizes(classes: int, states: int, first: int | None = None) -> list[int]:
    """Group sizes that differ by one at most, after a first group of `first` classes."""
    head = [] if first is None else [first]
    rest, later = classes - sum(head), states - len(head)
    if rest < later or (rest and not later):
        after = f" with {first} in the first" if first else ""
        raise AdbicError(f"{classes} classes do not make {states} states{after}")
    return head + [rest // later + (index < rest % later) for index in range(later)]


def grouped(names: Sequence[str], sizes: Sequence[int]) -> list[list[str]]:
    if sum(sizes) != len(names):
        raise AdbicError(f"the groups add up to {sum(sizes)} classes, but there are {len(names)}")
    return [list(names[start:stop]) for start, stop in pairwise([0, *accumulate(sizes)])]


def reference_pool(folder: Path, exclude: Path | None, name: str | None) -> Dataset:
    """The classes to draw from. Without a test or val folder, a tenth of each is held out."""
    excluded = read_class_set(exclude) if exclude else []
    if (folder / "train").is_dir() and any((folder / each).is_dir() for each in ("test", "val")):
        pool = Dataset.load(folder)
    else:
        pool = Dataset.split(folder, VALIDATION_SHARE)
    for unknown in sorted(set(excluded) - pool.train.keys()):
        raise AdbicError(f"{folder}: has no class {unknown} to exclude")
    train = {key: paths for key, paths in pool.train.items() if key not in excluded}
    return Dataset(name or pool.name, train, pool.test)


def reference_plans(
    pool: Dataset, classes: int, states: int, references: int, settings: Settings, out: Path
) -> list[Plan]:
    """Reference r is the same however many are asked for, so more can be added later."""
    if math.perm(len(pool.train), classes) < references:
        raise AdbicError(
            f"{pool.name}: {len(pool.train)} classes are too few "
            f"for {references} different draws of {classes}"
        )
    sizes = even_sizes(classes, states)
    draws: list[list[str]] = []
    seeds = count(1)
    while len(draws) < references:
        if (draw := shuffled(list(pool.train), next(seeds))[:classes]) not in draws:
            draws.append(draw)
    return [
        Plan(
            replace(pool, name=f"{pool.name} draw {number}"),
            grouped(draw, sizes),
            replace(settings, seed=settings.seed + number),
            out / f"reference_{number:02}",
        )
        for number, draw in enumerate(draws, 1)
    ]
