"""How much of a class's images its mean feature gives away: python benchmarks/redraw.py ...

For classes of 1, 2, ... images, gradient descent looks for one image whose feature is the class's
mean. The figure is its correlation, pixel by pixel, with the likest of those images, beside the
same figure for as many other images of the class, which the mean knows nothing of.
"""

from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from adbic.cli.terminal import columns
from adbic_export.storage import load
from adbic_models.model import Model
from adbic_runtime.imaging.folders import class_folders
from adbic_runtime.imaging.reader import read_image

SIZES = (1, 2, 3, 4, 5, 10)


def redrawn(model: Model, means: torch.Tensor, steps: int) -> np.ndarray:
    """The drawing is a sum of coarse and fine layers, and is jittered, so that it forms shapes."""
    network, size = model.backbone.network.requires_grad_(False), model.backbone.preprocessing.size
    sides = [size >> shift for shift in range(6) if size >> shift >= 4]
    layers = [(0.02 * torch.randn(len(means), 3, n, n)).requires_grad_() for n in sides]
    rates = [{"params": [each], "lr": 0.05 * (8 / each.shape[-1]) ** 0.5} for each in layers]
    optimiser, reach = torch.optim.Adam(rates), size // 64
    for _ in range(steps):
        image = sum(F.interpolate(each, size, mode="bilinear") for each in layers).sigmoid()
        image = image.permute(0, 2, 3, 1)
        roughness = sum(image.diff(dim=axis).abs().mean((1, 2, 3)) for axis in (1, 2))
        moved = image.roll(torch.randint(-reach, reach + 1, (2,)).tolist(), (1, 2))
        loss = 1 - F.cosine_similarity(network(255 * moved), means) + 0.2 * roughness
        optimiser.zero_grad()
        loss.sum().backward()
        optimiser.step()
    return (255 * image.detach()).byte().numpy()


def likeness(drawing: np.ndarray, images: np.ndarray) -> float:
    """The features cannot tell an image from its mirror image, so either counts."""
    both = np.concatenate([images, images[:, :, ::-1]])
    return float(np.corrcoef(drawing.ravel(), both.reshape(len(both), -1))[0, 1:].max())


@click.command()
@click.argument("checkpoint", type=Path)
@click.argument("images", type=Path)
@click.argument("sheet", type=Path)
@click.option("--classes", default=4)
@click.option("--steps", default=500)
def main(checkpoint: Path, images: Path, sheet: Path, classes: int, steps: int) -> None:
    """IMAGES are class folders. SHEET shows five images of each class, then a drawing a size."""
    torch.manual_seed(0)
    model, rng = load(checkpoint), np.random.default_rng(0)
    chosen = [rng.permutation(paths)[:20] for paths in class_folders(images).values()][:classes]
    pixels = np.array(
        [[read_image(str(p), model.backbone.preprocessing) for p in each] for each in chosen]
    )
    unit = [
        F.normalize(torch.from_numpy(model.backbone.extract(e.__getitem__, 10))) for e in pixels
    ]
    means = torch.stack([each[:size].mean(0) for each in unit for size in SIZES])
    drawings = redrawn(model, means, steps).reshape(len(pixels), len(SIZES), *pixels.shape[2:])
    rows = [
        (
            size,
            *(
                float(
                    np.mean(
                        [
                            likeness(d[n], p[start:][:size])
                            for d, p in zip(drawings, pixels, strict=True)
                        ]
                    )
                )
                for start in (0, 10)
            ),
        )
        for n, size in enumerate(SIZES)
    ]
    print(columns([("images", "likeness to its own", "to others"), *rows]))
    grid = np.vstack([np.hstack([*p[:5], *d]) for p, d in zip(pixels, drawings, strict=True)])
    Image.fromarray(grid).resize((1408, 128 * len(pixels)), Image.Resampling.NEAREST).save(sheet)


if __name__ == "__main__":
    main()
