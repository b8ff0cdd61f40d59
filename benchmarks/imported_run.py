"""Another tool's run, with its own head and realigned from each state's own images.

python benchmarks/imported_run.py RUN WORK --tool pycil --backbone resnet32-plain --order pycil

RUN holds names.txt, test/, and for each state in order a checkpoint and a folder state*/.
"""

from pathlib import Path

import click
import numpy as np

from adbic.cli.terminal import columns
from adbic_models.corrections.choice import choose_correction
from adbic_runtime.imaging.folders import class_folders
from adbic_runtime.imaging.reader import read_image
from adbic_trainers import Learner, import_model


@click.command()
@click.argument("run", type=Path)
@click.argument("work", type=Path)
@click.option("--tool", required=True)
@click.option("--backbone", required=True)
@click.option("--order", required=True)
def main(run, work, **how):
    checkpoints = sorted(each for each in run.iterdir() if each.suffix in (".pkl", ".ckpt"))
    how |= {"classes": run / "names.txt", "preprocessing": f"{how['tool']}-cifar100"}
    test, groups, previous, rows = class_folders(run / "test"), [], None, []
    for source, images in zip(checkpoints, sorted(run.glob("state*/")), strict=True):
        groups.append(len(class_folders(images)))
        out = work / f"state{len(groups)}.pt"
        import_model(source, out, groups=groups, images=images, previous=previous, **how)
        model, previous = Learner.load(out).model, out
        paths = [(path, at) for at, name in enumerate(model.class_names) for path in test[name]]
        pixels = np.array([read_image(path, model.backbone.preprocessing) for path, _ in paths])
        features = model.backbone.extract(pixels.__getitem__, len(pixels))
        answers = [
            layer(features).argmax(1)
            for layer in (model.head.readout, choose_correction(model).readout)
        ]
        rows.append(100 * np.mean(np.equal(answers, [label for _, label in paths]), axis=1))
    table = [(str(state), *row.tolist()) for state, row in enumerate(rows, 1)]
    mean = "mean from 2", *np.mean(rows[1:], 0).tolist()
    print(columns([("state", "its own head", "realigned"), *table, mean]))


if __name__ == "__main__":
    main()
