"""What small, lopsided steps do to a model's old classes, with default settings.

python benchmarks/steps.py CHECKPOINT DATASET

DATASET has train/ and test/ for the checkpoint's classes and ten more.
"""

from pathlib import Path

import click
import numpy as np

from adbic.cli.terminal import columns
from adbic_runtime.imaging.folders import class_folders
from adbic_trainers import Learner

HEADER = (
    "step",
    "backbone",
    "old top-1",
    "estimated change",
    "new top-1",
    "all",
    "calibration error",
)


@click.command()
@click.argument("checkpoint", type=Path)
@click.argument("dataset", type=Path)
@click.option("--sizes", default="5,20,100", help="The images in a step of one class.")
def main(checkpoint: Path, dataset: Path, sizes: str) -> None:
    train, test = (class_folders(dataset / split) for split in ("train", "test"))
    old, rng = Learner.load(checkpoint).class_names, np.random.default_rng(0)
    new = rng.permutation(sorted(train.keys() - set(old)))[:10].tolist()
    images = {name: rng.permutation(train[name]).tolist() for name in new}

    def row(title: str, steps: list[dict[str, list[str]]]) -> tuple[object, ...]:
        learner = Learner.load(checkpoint)
        reviews = [learner.learn(step) for step in steps]
        report = learner.evaluate({name: test[name] for name in learner.class_names})
        by_class = [report["classes"][name]["accuracy"] for name in learner.class_names]
        return (
            title,
            "trained" if any(each.trained_backbone for each in reviews) else "fixed",
            float(np.mean(by_class[: len(old)])),
            float(sum(np.diff(each.old_classes).item() for each in reviews)),
            float(np.mean(by_class[len(old) :])) if steps else None,
            report["accuracy"],
            report["calibration_error"],
        )

    rows = [row("none", [])]
    for size in map(int, sizes.split(",")):
        rows.append(row(f"one class of {size}", [{new[0]: images[new[0]][:size]}]))
    rows.append(row("ten steps of five", [{name: images[name][:5]} for name in new]))
    rows.append(row("the same in one step", [{name: images[name][:5] for name in new}]))
    print(columns([HEADER, *rows]))


if __name__ == "__main__":
    main()
