"""How 796d955 and bfa4a14 were written. With that commit installed, run: write_first.py COMMIT

Each checkpoint is saved again with repeating weights, by the same commit, so that it compresses.
expected.json holds that commit's own scores of images/test, through its default export.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from adbic_models.checkpoint import Checkpoint
from adbic_runtime import Classifier, cli


def adbic(line):
    assert cli.execute(cli.adbic, line.split()) == 0


def write_images():
    rng = np.random.default_rng(0)
    for name in "abcd":
        colour = rng.integers(200, size=3)
        folders = {"images/train": 3, "images/test": 1, "first" if name < "c" else name: 1}
        for folder, count in folders.items():
            Path(folder, name).mkdir(parents=True)
            for index in range(count):
                blocks = (colour + rng.integers(56, size=(4, 4, 3))).astype("u1")
                image = Image.fromarray(blocks).resize((32, 32), Image.Resampling.NEAREST)
                image.save(Path(folder, name, f"{index}.png"))


def learn(name, options, later):
    adbic(f"train first --out {name}.pt --epochs 1 --backbone resnet32 {options}")
    for folder in later:
        adbic(f"train {folder} --from {name}.pt --out {name}.pt --epochs 1")


def write(commit):
    write_images()
    learn("siw", "--method siw", "c")
    learn("lucir", "--method lucir", "cd")
    if commit != "796d955":
        learn("anchored", "", "")
        learn("il2m", "--method il2m --memory 4", "c")
        adbic("edit lucir.pt --remove c --out edited.pt")
        adbic("run images --states 2 --method ft --epochs 1 --backbone resnet32 --out run")
        adbic("fit run --out table.npz")
    for path in Path().rglob("*.pt"):
        checkpoint = Checkpoint.load(path)
        for weight in checkpoint.network.backbone.parameters():
            if weight.ndim == 4:
                pattern = np.random.default_rng(0).normal(0, weight[0].numel() ** -0.5, 251)
                weight.data = torch.tensor(np.resize(pattern, weight.shape)).float()
        for layer in checkpoint.network.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.reset_parameters()
        checkpoint.save(path)
    expected = {}
    for path in sorted(Path().glob("*.pt")):
        adbic(f"export --model {path}")
        answers = Classifier(path.with_suffix(".onnx")).predict_many("images/test")
        expected[path.name] = [each.scores.tolist() for each in answers]
    Path("expected.json").write_text(json.dumps(expected))
    if commit != "796d955":
        adbic("export --model il2m.pt --correction none --out il2m-raw.onnx")
        with open("run.eval.json", "w") as stream, contextlib.redirect_stdout(stream):
            adbic("eval run --json")


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name(f"{sys.argv[1]}.tar.xz")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write(sys.argv[1])
        with tarfile.open(archive, "w:xz", preset=9) as stored:
            stored.add(".")
