"""Reference data sets: draws of classes from one large labelled folder (thesis 4.2)."""

import math
from collections.abc import Collection
from dataclasses import replace
from itertools import count
from pathlib import Path

from adbic_runtime.errors import AdbicError
from adbic_trainers.research.plans import Dataset, Plan, even_sizes, grouped, shuffled
from adbic_trainers.settings import Settings

VALIDATION_SHARE = 0.1
# What transfers best to a reference that is held out: see benchmarks/held_out_reference.py.
OBJECTIVE, SHRINKAGE = "likelihood", 0.1


def reference_pool(folder: Path, excluded: Collection[str], name: str | None) -> Dataset:
    """The classes to draw from. Without a test or val folder, a tenth of each is held out."""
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
