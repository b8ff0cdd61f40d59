"""The models and image folders that the inference benchmark runs on, made once."""

import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from adbic_runtime import Table, find_images

BACKBONE = "resnet18.a1_in1k"
ADBIC = str(Path(sys.executable).with_name("adbic"))
TWELVE_MEGAPIXELS = (4000, 3000)


def link(paths: list[str], folder: Path, count: int) -> None:
    """A flat folder of `count` files. Each name starts with its source's place in `paths`."""
    if not folder.exists():
        folder.mkdir(parents=True)
        for number, (place, path) in enumerate(islice(cycle(enumerate(paths)), count)):
            name = f"{place:05}_{number:06}{Path(path).suffix}"
            (folder / name).symlink_to(Path(path).resolve())


def enlarge(paths: list[str], folder: Path, count: int, grain: float) -> None:
    """12-megapixel copies of evenly spaced photos. Grain gives them a camera's file size."""
    folder.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).normal(0, grain, (*TWELVE_MEGAPIXELS[::-1], 1)).astype("i2")
    for place in range(0, len(paths), len(paths) // count)[:count]:
        if not (out := folder / f"{place:05}_.jpg").exists():
            photo = Image.open(paths[place]).convert("RGB")
            large = ImageOps.fit(photo, TWELVE_MEGAPIXELS, Image.Resampling.BICUBIC)
            Image.fromarray((np.asarray(large) + noise).clip(0, 255).astype("u1")).save(
                out, quality=90
            )


def prepare(work: Path, photos: Path, cifar: Path, checkpoint: Path, large: int) -> None:
    """`photos` holds one photo for each ImageNet class, in the classes' order."""
    web, thumbnails = list(find_images([photos])), list(find_images([cifar / "test"]))
    link(web, work / "web", len(web))
    link(web, work / "one", 1)
    link(thumbnails, work / "png", 10_000)
    link(thumbnails, work / "png-100k", 100_000)
    enlarge(web, work / "enlarged", large, grain=0)
    enlarge(web, work / "camera", large, grain=7)
    Table(np.ones(20 * 21 - 2)).save(work / "table.npz")

    exports = {
        "fp32.onnx": ["--backbone", BACKBONE],
        "int8.onnx": ["--backbone", BACKBONE, "--int8", photos],
        "small.onnx": ["--model", checkpoint],
        "small-int8.onnx": ["--model", checkpoint, "--int8", cifar / "train"],
        "small-raw.onnx": ["--model", checkpoint, "--correction", "none"],
    }
    for name, options in exports.items():
        if not (work / name).exists():
            subprocess.run([ADBIC, "export", *options, "--out", work / name], check=True)
    if not (work / "torch.pt").exists():
        import timm
        import torch

        torch.save(timm.create_model(BACKBONE, pretrained=True).state_dict(), work / "torch.pt")
