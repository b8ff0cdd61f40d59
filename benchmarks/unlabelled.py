"""Score `adbic correct` on runs or scores files, with pools of several shapes.

python benchmarks/unlabelled.py RUN... [--pool SCORES] [--realigned]

Without --pool, each half of a state's images gives the pool for the other half. Labels only shape
the pool.
"""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import click
import numpy as np

from adbic.cli.terminal import columns
from adbic_models.corrections.scores import Scores
from adbic_models.corrections.unlabelled import from_unlabelled
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import Outcomes
from adbic_trainers.research.evaluation import realigned

Weights = Callable[[list[int], np.random.Generator], Array]
# The rows to draw, and the weight of each class.
POOLS: dict[str, tuple[int, Weights]] = {
    "1,000 even": (1000, lambda sizes, rng: np.ones(sum(sizes))),
    "200 even": (200, lambda sizes, rng: np.ones(sum(sizes))),
    "500 as 1/rank": (500, lambda sizes, rng: 1 / (1 + rng.permutation(sum(sizes)))),
    "500 of a fifth": (500, lambda sizes, rng: rng.permutation(sum(sizes)) < sum(sizes) / 5),
    "500 newest": (500, lambda sizes, rng: np.arange(sum(sizes)) >= sum(sizes[:-1])),
}


def draw(labels: Array, sizes: list[int], shape: str, rng: np.random.Generator) -> Array:
    count, weights = POOLS[shape]
    chances = weights(sizes, rng)[labels]
    count = min(count, int(chances.sum() / chances.max()))  # More would even the pool out.
    return rng.choice(len(labels), count, replace=False, p=chances / chances.sum())


def outcomes(raw: Scores, pool: Scores | None, shape: str | None, state: int) -> Outcomes:
    rng, sizes = np.random.default_rng(state), raw.group_sizes[:state]
    scores, labels = raw.scores[state - 1].copy(), raw.labels[state - 1]
    offered, offered_labels = (pool or raw).scores[state - 1], (pool or raw).labels[state - 1]
    first, second = np.array_split(rng.permutation(len(labels)), 2)
    everything = np.arange(len(labels)), np.arange(len(offered))
    for scored, unlabelled in [everything] if pool else [(first, second), (second, first)]:
        if shape:
            rows = unlabelled[draw(offered_labels[unlabelled], sizes, shape, rng)]
            if change := from_unlabelled(offered[rows], sizes, may_be_biased=True):
                scores[scored] = change(scores[scored])
    return Outcomes.of(scores, labels)


@click.command()
@click.argument("runs", nargs=-1, required=True, type=Path)
@click.option("--pool", type=Path, help="The same model's scores on other images.")
@click.option("--realigned", "realign", is_flag=True, help="Start from scores that have no bias.")
def main(runs: tuple[Path, ...], pool: Path | None, realign: bool) -> None:
    rows: list[tuple[object, ...]] = [("run", "pool", "top-1", "least gain", "calibration error")]
    for run in runs:
        raw, others = Scores.load(run), Scores.load(pool) if pool else None
        raw, states = realigned(run, raw) if realign else raw, range(2, raw.states + 1)
        before = [outcomes(raw, None, None, state).accuracy() for state in states]
        for shape in (None, *POOLS):
            after = [outcomes(raw, others, shape, state) for state in states]
            top1 = [each.accuracy() for each in after]
            error = fmean(each.calibration_error() for each in after)
            rows.append((run, shape, fmean(top1), min(np.subtract(top1, before)), error))
    print(columns(rows))


if __name__ == "__main__":
    main()
