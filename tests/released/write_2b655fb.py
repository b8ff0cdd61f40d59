"""How 2b655fb.tar.xz was written. Run it with that commit installed.

Weights repeat, so that they compress. expected.json holds that commit's own scores and
probabilities on test/, through each ONNX file and each checkpoint's default export.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
from adbic_runtime.cli import running
from adbic_trainers.commands import main
from PIL import Image
from torch import nn

from adbic_models.checkpoint import Checkpoint
from adbic_runtime import Classifier

TINY = "test_resnet.r160_in1k"
RULE = "--classes names.txt --size 32 --mean .5,.5,.5 --std .5,.5,.5"


def adbic(line):
    assert running.execute(main.adbic, line.split()) == 0


def write_images():
    rng = np.random.default_rng(0)
    for name in "abcd":
        colour = rng.integers(160, size=3)
        folders = {"first" if name < "c" else name: 6, "test": 2, "inbox": 5}
        for folder, count in folders.items():
            Path(folder, name).mkdir(parents=True)
            for index in range(count):
                blocks = (colour + rng.integers(96, size=(4, 4, 3))).astype("u1")
                image = Image.fromarray(blocks).resize((32, 32), Image.Resampling.NEAREST)
                image.save(Path(folder, name, f"{index}.png"))
    Path("twice/c").mkdir(parents=True)
    for path in [*Path("c/c").iterdir(), Path("d/d/0.png")]:
        Path("twice/c", f"{path.parent.name}{path.name}").write_bytes(path.read_bytes())


def repeating(network):
    for weight in network.parameters():
        if weight.ndim == 4:
            pattern = np.random.default_rng(0).normal(0, weight[0].numel() ** -0.5, 251)
            weight.data = torch.tensor(np.resize(pattern, weight.shape)).float()
    return network


def write():
    write_images()
    torch.manual_seed(0)
    torch.save(repeating(timm.create_model(TINY)).state_dict(), "weights.pth")
    start = f"--backbone {TINY} --weights weights.pth --precision fp32"
    adbic(f"train first --out frozen.pt {start}")
    adbic("export --model frozen.pt --learnable --out base.onnx")
    adbic("train c --from base.onnx --out north.onnx")
    adbic("train d --from base.onnx --out south.onnx")
    adbic("train twice d --from base.onnx --out twice.onnx")
    adbic("diff base.onnx north.onnx --out update.npz")
    adbic("export --model north.onnx --out plain.onnx")
    adbic("export --model base.onnx --learnable --int8 inbox --out int8.onnx")

    adbic("train first --out lucir.pt --epochs 1 --backbone resnet32 --method lucir")
    adbic("train c --from lucir.pt --out lucir.pt")
    checkpoint = Checkpoint.load("lucir.pt")
    repeating(checkpoint.network.backbone)
    checkpoint.save("lucir.pt")

    Path("names.txt").write_text("a\nb\n")
    layers = nn.Conv2d(3, 24, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    options = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    theirs = nn.Sequential(*layers, nn.Linear(24, 2))
    torch.onnx.export(theirs, (torch.zeros(1, 3, 32, 32),), "theirs.onnx", **options)
    adbic(f"import theirs.onnx --out imported.onnx {RULE}")
    adbic("train c --from imported.onnx --out taught.onnx --unlabelled inbox")
    adbic(f"import theirs.onnx --out tracked.onnx {RULE} --images first")
    torch.save(repeating(timm.create_model(TINY, num_classes=2)).state_dict(), "weights.pth")
    adbic(f"import weights.pth --out imported.pt --tool timm --backbone {TINY} {RULE}")
    adbic("train c --from imported.pt --out taught.pt")
    for name in ("weights.pth", "theirs.onnx", "names.txt"):
        Path(name).unlink()

    expected = {}
    for path in sorted([*Path().glob("*.pt"), *Path().glob("*.onnx")]):
        if path.suffix == ".pt":
            adbic(f"export --model {path} --out export.onnx")
        model = Classifier("export.onnx" if path.suffix == ".pt" else path)
        answers = list(model.predict_many("test"))
        expected[path.name] = [[a.scores.tolist(), a.probabilities.tolist()] for a in answers]
        Path("export.onnx").unlink(missing_ok=True)
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("2b655fb.tar.xz")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write()
        with tarfile.open(archive, "w:xz", preset=9) as stored:
            stored.add(".")
