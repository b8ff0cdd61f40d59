"""What each part of the default's features is worth, and how fast its exported files run.

python benchmarks/anchors.py parts CHECKPOINT TEST_IMAGES
python benchmarks/anchors.py speed MODEL...
"""

import time
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from adbic.cli.terminal import columns
from adbic_export.storage import load
from adbic_models.readout import unit_length
from adbic_runtime import Classifier
from adbic_runtime.imaging.folders import class_folders
from adbic_trainers.dataset import read
from adbic_trainers.settings import Settings

TIMED_IMAGES, ROUNDS = 480, 5


@click.group()
def main() -> None:
    pass


@main.command()
@click.argument("checkpoint", type=Path)
@click.argument("test_images", type=Path)
def parts(checkpoint: Path, test_images: Path) -> None:
    """Top-1 of the discriminant on each part of the checkpoint's statistics."""
    model = load(checkpoint)
    files, whole = class_folders(test_images), model.head.statistics
    with read({name: files[name] for name in model.class_names}, model, Settings()) as test:
        unit = unit_length(model.backbone.extract(test.pixels, len(test)))
    fine, fixed = (
        len(model.backbone.network.anchors.fine.triangles),
        model.backbone.network.fixed_features,
    )
    rows = [("features", "count", "top-1")]
    for name, part in {
        "the backbone's": slice(fixed, None),
        "the first layer of anchors": slice(fine),
        "the second": slice(fine, fixed),
        "both layers": slice(fixed),
        "all": slice(None),
    }.items():
        cut = replace(whole, means=whole.means[:, part], covariance=whole.covariance[part, part])
        scores = replace(cut.discriminant(), normalize=False)(unit[:, part])
        rows.append((name, len(cut.covariance), 100 * np.mean(scores.argmax(1) == test.labels)))
    print(columns(rows))


@main.command()
@click.argument("models", type=Path, nargs=-1)
def speed(models: tuple[Path, ...]) -> None:
    """On one core, from ready pixels. The models take turns, and each one's best round counts."""
    pixels = np.random.default_rng(0).integers(256, size=(TIMED_IMAGES, 32, 32, 3), dtype="u1")
    classifiers = [Classifier(model, threads=1) for model in models]
    seconds = np.empty((ROUNDS, len(models), 2))
    for turn, index, singly in np.ndindex(seconds.shape):
        model, start = classifiers[index], time.perf_counter()
        list(map(model.predict, pixels) if singly else model.predict_many(pixels))
        seconds[turn, index, singly] = time.perf_counter() - start
    rates = (TIMED_IMAGES / seconds.min(0)).round().astype(int).tolist()
    rows = [(str(model), *each) for model, each in zip(models, rates, strict=True)]
    print(columns([("model", "images/s", "one at a time"), *rows]))


if __name__ == "__main__":
    main()
