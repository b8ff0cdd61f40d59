"""Every command and public function on a small input, and with ten times one of its dimensions.

python benchmarks/scaling.py WORK [--only NAME]...

Images are noise, and training is one epoch. Each case runs on one thread, in a fork of a process
that has imported everything, so the figures are processor seconds without start-up,
and peak memory.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from torch import nn

import adbic.pages.report
from adbic.cli import running
from adbic.cli.main import adbic
from adbic.cli.terminal import columns
from adbic_export.api import Preprocessing, Scores, export_module, track
from adbic_runtime import Classifier, Table

# Classes, states, and images a class in each of train and test.
SIZES = {
    "small": (100, 5, 4),
    "10x images": (100, 5, 40),
    "10x classes": (1000, 5, 4),
    "10x states": (100, 50, 4),
}
COMMANDS = {
    "train": "train data/train --out m.pt --epochs 1",
    "run": "run data --states {states} --epochs 1 --out run",
    "transfer": "transfer data --states {states} --classes {classes} --references 1 --epochs 1 "
    "--method lwf --out refs",
    "survey": "survey data --states {states} --epochs 1 --methods icarl --memory 2000 --out survey",
    "thesis": "thesis data data --states {states} --epochs 1 --methods ft --references 1 "
    "--no-half --no-joint --out grid",
    "eval RUN": "eval run",
    "fit": "fit run --out table.npz",
    "compare": "compare refs/reference_01 refs/reference_01",
    "report": "report run",
    "export": "export --model {last} --out m.onnx",
    "export table": "export --model {last} --correction table --out t.onnx",
    "export params": "export --model {last} --params table.npz --out t.onnx",
    "export int8": "export --model {last} --int8 data/test --out t.onnx",
    "import": "import theirs.onnx --out t.onnx --classes names.txt --groups {classes} "
    "--preset pycil-cifar100",
    "edit": "edit {last} --remove 0 --out e.pt",
    "inspect": "inspect {last}",
    "predict": "predict m.onnx data/test --top-k 5 --out rows.csv --threads 1",
    "predict html": "predict m.onnx data/test --out sheet.html --threads 1",
    "eval MODEL": "eval m.onnx data/test --threads 1",
}


def functions(classes: int, states: int, each: int) -> dict[str, Callable[[], object]]:
    def tracked() -> None:
        rng, statistics = np.random.default_rng(0), None
        for labels in np.array_split(np.arange(classes).repeat(each), states):
            statistics = track(statistics, *rng.normal(size=(2, len(labels), 512)), labels)

    groups = [list(map(str, part)) for part in np.array_split(range(classes), states)]
    module = nn.Flatten(), nn.Linear(3072, classes), groups, Preprocessing(32, 32), "own.onnx"
    return {
        "predict_many": lambda: list(Classifier("m.onnx", threads=1).predict_many("data/test")),
        "Table.apply": lambda: Scores.load("run").corrected(Table.load("table.npz")),
        "track": tracked,
        "export_module": lambda: export_module(*module),
    }


def write_inputs(classes: int, each: int) -> None:
    rng = np.random.default_rng(0)
    for folder in (
        Path("data", part, str(k)) for part in ("train", "test") for k in range(classes)
    ):
        folder.mkdir(parents=True)
        for index, pixels in enumerate(rng.integers(256, size=(each, 8, 8, 3), dtype="u1")):
            Image.fromarray(pixels).resize((32, 32)).save(folder / f"{index}.png")
    Path("names.txt").write_text("\n".join(map(str, range(classes))))
    theirs, batch = nn.Sequential(nn.Flatten(), nn.Linear(3072, classes)), {"x": {0: "batch"}}
    example = (torch.zeros(1, 3, 32, 32),)
    torch.onnx.export(
        theirs, example, "theirs.onnx", dynamo=False, input_names=["x"], dynamic_axes=batch
    )


def measured(case: str | Callable[[], object]) -> str:
    if not (child := os.fork()):
        with (
            open("log", "a") as log,
            contextlib.redirect_stdout(log),
            contextlib.redirect_stderr(log),
        ):
            status = running.execute(adbic, case.split()) if isinstance(case, str) else case() and 0
        os._exit(status or 0)
    _, status, usage = os.wait4(child, 0)
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3
    return f"{seconds:.1f} s, {megabytes:.0f} MB{', failed' * bool(status)}"


@click.command()
@click.argument("work", type=Path)
@click.option("--only", multiple=True, help="Repeat some cases, in a WORK that has had all.")
def main(work: Path, only: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    torch.optim.SGD([torch.zeros(1)])  # The first optimiser imports much of torch.
    results: dict[str, list[str]] = {}
    for size, (classes, states, each) in SIZES.items():
        (work / size).mkdir(parents=True, exist_ok=True)
        with contextlib.chdir(work / size):
            if not only:
                write_inputs(classes, each)
            blanks = {"classes": classes, "states": states, "last": f"run/state_{states:02}.pt"}
            commands = {name: words.format(**blanks) for name, words in COMMANDS.items()}
            for name, case in (commands | functions(classes, states, each)).items():
                if name in only or not only:
                    results.setdefault(name, []).append(measured(case))
                    print(size, name, results[name][-1], file=sys.stderr, flush=True)
    print(columns([("", *SIZES), *((name, *cells) for name, cells in results.items())]))


if __name__ == "__main__":
    main()
