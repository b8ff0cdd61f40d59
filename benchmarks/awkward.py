"""The default method on awkward inputs cut from CIFAR-100.

python benchmarks/awkward.py CIFAR100 WORK
"""

import resource
import time
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from adbic.cli.terminal import columns
from adbic_models.heads import drift_compensation
from adbic_trainers.research.evaluation import evaluate_scores
from adbic_trainers.research.plans import Dataset, Plan, grouped, shuffled
from adbic_trainers.research.runs import run_plan
from adbic_trainers.settings import Settings

TESTED = 20  # images a class
# The groups, each class's training images, and the epochs.
CASES = {
    "5 images a class": ([10] * 4, [5] * 40, None),
    "states of one class": ([10, 1, 1, 1], [100] * 13, 7),
    "5 to 300 images a class": ([10] * 3, [5, 10, 30, 100, 300] * 6, 7),
    "50 states": ([2] * 50, [50] * 100, 7),
}


def wide_statistics(classes: int = 1000, width: int = 2048, each: int = 50) -> str:
    """Ten states of made-up clusters, whose features turn at random at every state."""
    rng, statistics, seconds = np.random.default_rng(0), None, 0.0
    means = 0.15 * rng.standard_normal((classes, width), "f4")
    order = np.arange(width)
    for labels in np.split(np.arange(classes).repeat(each), 10):
        features = means[labels] + rng.standard_normal((len(labels), width), "f4")
        before, order = features[:, order], rng.permutation(width)
        start = time.process_time()
        statistics = drift_compensation.track(statistics, before, features[:, order], labels)
        seconds = time.process_time() - start
    unseen, start = means + rng.standard_normal(means.shape, "f4"), time.process_time()
    answers = statistics.discriminant()(unseen[:, order]).argmax(1)
    return (
        f"{classes} classes, {width} features: {(answers == range(classes)).mean():.1%} right, "
        f"{seconds:.1f} s a state, {time.process_time() - start:.1f} s to realign, "
        f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB at the peak, "
        f"{(statistics.means.nbytes + statistics.covariance.nbytes) / 1e6:.0f} MB stored"
    )


@click.command()
@click.argument("cifar100", type=Path)
@click.argument("work", type=Path)
def main(cifar100: Path, work: Path) -> None:
    print(wide_statistics(), flush=True)
    data, rows = Dataset.load(cifar100), [("case", "classes", "last top-1", "by group")]
    for case, (sizes, counts, epochs) in CASES.items():
        names = shuffled(list(data.train))[: sum(sizes)]
        train = {name: data.train[name][:count] for name, count in zip(names, counts, strict=True)}
        cut = replace(data, train=train, test={name: data.test[name][:TESTED] for name in names})
        run_plan(Plan(cut, grouped(names, sizes), Settings(epochs=epochs), work / case))
        last = evaluate_scores(work / case, None)["states"][-1]
        groups = [
            round(np.mean(part)) for part in np.array_split(last["groups"], min(5, len(sizes)))
        ]
        rows.append((case, len(names), last["accuracy"], groups))
    print(columns(rows))


if __name__ == "__main__":
    main()
