"""adbic demo"""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from PIL import Image

from adbic.cli.main import invoke
from adbic.cli.options import PATH
from adbic.cli.terminal import columns, say
from adbic_runtime.classifier import Classifier
from adbic_runtime.files import atomic_write
from adbic_runtime.scoring.evaluation import evaluate_model
from adbic_trainers.research.plans import grouped, shuffled

SIZES = [4, 2, 2, 2]
# `adbic run` learns the reference in this order. With so few classes in a group, a table fitted on
# another order would not transfer.
MONTHS = grouped(shuffled([str(digit) for digit in range(10)]), SIZES)
MODELS = {"none": "raw.onnx", "adBiC table": "adbic.onnx", "realign (default)": "digits.onnx"}
KEPT = ("digits.pt", "digits.onnx", "digits-table.npz", "digits.csv", "digits-test")


def _steps(seed: int) -> Iterator[str]:
    training = f"--method fr --no-flip --epochs 12 --seed {seed}"
    for month in range(1, len(MONTHS) + 1):
        so_far = " --from digits.pt" * (month > 1)
        yield f"train month-{month}{so_far} --out digits.pt {training}"
        yield f"rm month-{month}"
    yield f"run reference --groups {','.join(map(str, SIZES))} --out reference-run {training}"
    yield "fit reference-run --objective likelihood --out digits-table.npz"
    yield "export --model digits.pt --correction none --out raw.onnx"
    yield "export --model digits.pt --params digits-table.npz --out adbic.onnx"
    yield "export --model digits.pt"
    yield "predict digits.onnx digits-test --out digits.csv"


@click.command()
@click.option("--out", type=PATH, default="adbic-demo", show_default=True, help="For the results.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def demo(out: Path, seed: int) -> None:
    """Learn ten digits in four steps, keeping no images; correct, export and predict. Offline."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        _write_digits(work)
        with contextlib.chdir(work):
            for step in _steps(seed):
                _run(step.split())
        reports = {
            name: evaluate_model(Classifier(work / model), work / "digits-test")
            for name, model in MODELS.items()
        }
        _keep(work, out)
    rows = [(name, *each["groups"], each["accuracy"]) for name, each in reports.items()]
    click.echo("\nAccuracy on digits that neither the model nor the table has seen:\n")
    learned = (f"month {month}: {' '.join(digits)}" for month, digits in enumerate(MONTHS, 1))
    click.echo(columns([("correction", *learned, "all"), *rows]))
    say(f"try: adbic predict {out / 'digits.onnx'} {out / 'digits-test' / '3'}")


def _run(words: list[str]) -> None:
    if words[0] == "rm":
        say(f"$ rm -r {words[1]}")
        shutil.rmtree(words[1])
        return
    say(f"$ adbic {' '.join(words)}")
    invoke(*words)


def _write_digits(work: Path) -> None:
    """Deal scikit-learn's copy of the UCI handwritten digits into four sets that share no image."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    shares = np.random.default_rng(0).integers(10, size=len(digits.target))
    for index, (pixels, digit, share) in enumerate(
        zip(digits.images, digits.target, shares, strict=True)
    ):
        own = next(f"month-{month}" for month, each in enumerate(MONTHS, 1) if str(digit) in each)
        part = ([own] * 3 + ["reference/train"] * 3 + ["reference/val"] * 2 + ["digits-test"] * 2)[
            share
        ]
        path = work / part / str(digit) / f"{index:04}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype(np.uint8)).save(path)


def _keep(work: Path, out: Path) -> None:
    for name in KEPT:
        if (work / name).is_dir():
            shutil.copytree(work / name, out / name, dirs_exist_ok=True)
        else:
            with atomic_write(out / name) as stream:
                stream.write((work / name).read_bytes())
