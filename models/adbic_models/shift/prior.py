"""What is known beforehand of how a backbone's features move between cameras."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from adbic_models.backbones.presets import PRESETS
from adbic_runtime.files import Array, read_npz

FOLDER = Path(__file__).parent.parent / "cameras"  # benchmarks/camera_prior.py writes its files
EARLY_FEATURES = 80  # Those of a preset's first layers see colour, sharpness and noise.
UNRELATED_VARIANCE = 0.9  # of unrelated photos, over all features


@dataclass(frozen=True)
class View:
    """Directions in which to look for a shift."""

    axes: Array | None  # directions x features, or None for all
    content: float  # the variance of unrelated photos there

    def of(self, rows: Array) -> Array:
        return rows if self.axes is None else rows @ self.axes.T

    def variance(self, covariance: Array) -> float:
        if self.axes is None:
            return float(np.trace(covariance))
        return float((self.axes @ covariance * self.axes).sum())


@dataclass(frozen=True)
class CameraPrior:
    factors: Array  # F: rank x features. F'F is the covariance of camera changes, with trace 1.
    views: list[View]
    content: float = UNRELATED_VARIANCE


@cache
def camera_prior(backbone: str, width: int) -> CameraPrior:
    """Nothing is known of a backbone that is no preset."""
    arrays = read_npz(FOLDER / f"{backbone}.npz")[0] if backbone in PRESETS else {}
    if len(variances := arrays.get("variances", np.empty(0))) != width:
        return CameraPrior(np.zeros((0, width), "f4"), [View(None, UNRELATED_VARIANCE)])
    early = View(np.eye(EARLY_FEATURES, width, dtype="f4"), variances[:EARLY_FEATURES].sum())
    probes = View(arrays["probes"].astype("f4"), len(arrays["probes"]))
    return CameraPrior(arrays["factors"].astype("f4"), [early, probes], variances.sum())
