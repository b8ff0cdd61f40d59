"""How a run, or a scores file, fares at each state: raw and corrected."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from adbic_models.corrections.choice import Remedy, default_remedy
from adbic_models.corrections.scores import SCORES_FILE, Scores, incremental_mean, outcomes_by_state
from adbic_models.corrections.unlabelled import from_unlabelled
from adbic_models.heads.statistics import Statistics
from adbic_models.readout import Affine
from adbic_runtime.errors import AdbicError, StrPath, blame, reading
from adbic_runtime.files import Array, read_npz, write_npz
from adbic_runtime.scoring.summary import summary
from adbic_runtime.table import Table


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


@dataclass(frozen=True)
class Pool:
    """A model's scores on unlabelled images: `scores_2`, `scores_3`, ... of a scores file."""

    arrays: dict[str, Array]
    name: str = "pool"

    @classmethod
    def load(cls, source: StrPath) -> "Pool":
        path = Path(source, SCORES_FILE) if Path(source).is_dir() else source
        with reading(path, "a scores file"):
            return cls(read_npz(path)[0], str(source))

    def change(self, raw: Scores, state: int) -> Affine | None:
        """What `adbic correct` would fold into the model of that state."""
        if state == 1:
            return None
        key, sizes = f"scores_{state}", raw.group_sizes[:state]
        scores = self.arrays.get(key)
        if scores is None or scores.shape[1:] != (sum(sizes),) or scores.dtype.kind not in "fiu":
            raise AdbicError(f"{self.name}: needs {key} of {sum(sizes)} columns, as in {raw.name}")
        with blame(f"{self.name}: {key}"):
            return from_unlabelled(scores, sizes, raw.bias not in ("realigned", "none"))

    def corrected(self, raw: Scores) -> Scores:
        """`raw` itself if no state shows a bias."""
        changes = [self.change(raw, state) for state in range(1, raw.states + 1)]
        pairs = zip(changes, raw.scores, strict=True)
        scores = [change(each).astype("f4") if change else each for change, each in pairs]
        return replace(raw, scores=scores) if any(changes) else raw


def evaluate_scores(
    source: StrPath, table: Table | None, pool: Pool | None = None
) -> dict[str, Any]:
    raw = Scores.load(source)
    correction, corrected = corrected_scores(source, raw, table, pool)
    return {"correction": correction, **compared(raw, corrected)}


def compared(raw: Scores, corrected: Scores) -> dict[str, Any]:
    """The figures of each state, raw and corrected, and their means."""
    sizes = raw.group_sizes
    pairs = zip(outcomes_by_state(raw), outcomes_by_state(corrected), strict=True)
    states: list[dict[str, Any]] = [
        {
            "state": state,
            "classes": sum(sizes[:state]),
            **{f"raw_{key}": each for key, each in summary(before, sizes[:state]).items()},
            **summary(after, sizes[:state]),
        }
        for state, (before, after) in enumerate(pairs, 1)
    ]
    means = {
        f"{prefix}mean_{key}": incremental_mean([state[prefix + key] for state in states])
        for key in ("accuracy", "top5_accuracy", "calibration_error")
        for prefix in ("raw_", "")
    }
    return {**means, "states": states}


def corrected_scores(
    source: StrPath, raw: Scores, table: Table | None, pool: Pool | None = None
) -> tuple[str, Scores]:
    """The correction and its scores: the table's, the pool's, or for a run, a default export's."""
    if table and pool:
        raise AdbicError("--unlabelled and a table are each a correction; give one of them")
    if pool:
        corrected = pool.corrected(raw)
        return Remedy.NONE if corrected is raw else Remedy.UNLABELLED, corrected
    if table:
        return Remedy.GIVEN_TABLE, raw.corrected(table)
    if default_remedy(raw.bias, raw.states) == Remedy.REALIGN and Path(source).is_dir():
        return Remedy.REALIGN, realigned(source, raw)
    return Remedy.NONE, raw


def realigned(run: StrPath, raw: Scores) -> Scores:
    if raw.bias == "realigned":
        return raw
    later = [HeldOut.load(run, state).realigned for state in range(2, raw.states + 1)]
    return replace(raw, scores=raw.scores[:1] + later)
