"""One state of a run, as much as is needed to score any correction without images or torch."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adbic_models.heads.statistics import Statistics
from adbic_runtime.errors import StrPath, reading
from adbic_runtime.files import Array, read_npz, write_npz


@dataclass(frozen=True)
class HeldOut:
    features: Array  # images x the backbone's features, without any anchors
    labels: Array
    realigned: Array  # images x classes: the scores under the realigned last layer
    seconds: float = math.nan  # of processor time, to learn this state

    @staticmethod
    def path(run: StrPath, state: int) -> Path:
        return Path(run) / f"features_{state:02}.npz"

    @classmethod
    def load(cls, run: StrPath, state: int) -> "HeldOut":
        path = cls.path(run, state)
        with reading(path, "a features file"):
            arrays, _ = read_npz(path)
            features, labels = arrays.pop("features").astype("f4", copy=False), arrays.pop("labels")
            seconds = float(arrays.pop("seconds", math.nan))
            if "realigned" in arrays:
                return cls(features, labels, arrays["realigned"], seconds)
            # Runs of adbic 0.2 hold the statistics instead.
            return cls(
                features, labels, Statistics.from_stored(arrays).discriminant()(features), seconds
            )

    @classmethod
    def seconds_of(cls, run: StrPath, state: int) -> float:
        with reading(path := cls.path(run, state), "a features file"), np.load(path) as stored:
            return float(stored.get("seconds", math.nan))

    def save(self, run: StrPath, state: int) -> None:
        write_npz(self.path(run, state), vars(self), {})
