"""Measure how a preset's features move between cameras, as `adbic_models/cameras` ships it.

python benchmarks/camera_prior.py PHOTOS PRESET OUT.npz

PHOTOS holds about 1,000 unrelated photos. Every second one is also degraded in two ways.
"""

import io
from pathlib import Path

import click
import numpy as np
import scipy.linalg
from PIL import Image, ImageEnhance, ImageFilter

from adbic_models.readout import unit_length
from adbic_runtime.files import write_npz
from adbic_trainers import dataset
from adbic_trainers.settings import Settings
from adbic_trainers.training.backbone import new_model

RANK = 32
RIDGE = 3.0  # of the mean variance among photos


def degraded(path: Path, rng: np.random.Generator) -> bytes:
    def sometimes(share: float) -> bool:
        return rng.random() < share

    image = Image.open(path).convert("RGB")
    image.thumbnail((480, 480))
    (width, height), side = image.size, rng.uniform(0.7, 1)
    left, top = rng.uniform(0, 1 - side, 2)
    image = image.crop((left * width, top * height, (left + side) * width, (top + side) * height))
    if sometimes(0.5):
        image.thumbnail((int(rng.uniform(80, 260)),) * 2)
    if sometimes(0.4):
        image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0.3, 2) * image.width / 400))
    if sometimes(0.6):
        image = ImageEnhance.Color(image).enhance(max(0, rng.uniform(-0.5, 1.8)))
    if sometimes(0.4):
        image = ImageEnhance.Contrast(image).enhance(rng.uniform(0.5, 1.6))
    if sometimes(0.15):
        image = image.filter(ImageFilter.UnsharpMask(2, rng.integers(100, 300).item()))
    pixels = np.asarray(image, float)
    if sometimes(0.6):
        pixels = pixels * rng.uniform(0.55, 1.15, 3)
    if sometimes(0.6):
        pixels = pixels * rng.uniform(0.4, 1.4)
    if sometimes(0.5):
        pixels = pixels + rng.normal(0, rng.uniform(2, 12), pixels.shape)
    file, quality = io.BytesIO(), int(rng.uniform(25, 95))
    Image.fromarray(pixels.clip(0, 255).astype("u1")).save(file, "JPEG", quality=quality)
    return file.getvalue()


@click.command()
@click.argument("photos", type=Path)
@click.argument("preset")
@click.argument("out", type=Path)
def main(photos: Path, preset: str, out: Path) -> None:
    paths, rng = sorted(photos.glob("*.JPEG")), np.random.default_rng(0)
    copies = [degraded(path, rng) for path in paths[::2] * 2]
    model = new_model(settings := Settings.first({"backbone": preset}, True))
    with dataset.read({"": [*paths, *copies]}, model, settings) as images:
        clean, seen = np.split(unit_length(images.features(model.backbone, settings)), [len(paths)])
    moves, content = seen - np.tile(clean[::2], (2, 1)), np.cov(clean.T)
    _, sizes, axes = np.linalg.svd(moves, full_matrices=False)
    factors = axes[:RANK] * unit_length(sizes[:RANK])[:, None]
    # The probes are the directions in which cameras differ most, beside what photos show.
    width = len(content)
    ridged = content + RIDGE * np.trace(content) / width * np.eye(width)
    _, probes = scipy.linalg.eigh(
        moves.T @ moves, ridged, subset_by_index=[width - RANK, width - 1]
    )
    probes = np.linalg.solve(np.linalg.cholesky(probes.T @ content @ probes), probes.T)
    arrays = {"factors": factors, "probes": probes}
    halves = {name: each.astype("f2") for name, each in arrays.items()}
    write_npz(out, {**halves, "variances": content.diagonal().astype("f4")}, {})


if __name__ == "__main__":
    main()
