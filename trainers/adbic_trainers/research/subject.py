"""One run or scores file, loaded with the correction that the report shows on it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from adbic_models.corrections import choice
from adbic_models.corrections.scores import Scores
from adbic_runtime.files import Array
from adbic_runtime.table import Table
from adbic_trainers.research.evaluation import corrected_scores
from adbic_trainers.research.held_out import HeldOut
from adbic_trainers.research.pools import Pool


@dataclass(frozen=True)
class Subject:
    source: Path
    raw: Scores
    corrected: Scores
    correction: str
    table: Table | None
    pool: Pool | None

    @classmethod
    def of(cls, raw: Scores, table: Table | None, pool: Pool | None = None) -> "Subject":
        correction, corrected = corrected_scores(raw.name, raw, table, pool)
        return cls(
            Path(raw.name), raw, corrected, "adBiC table" if table else correction, table, pool
        )

    @property
    def method(self) -> str:
        return str(self.raw.metadata.get("method", "unknown"))

    @property
    def is_run(self) -> bool:
        """A scores file has no features, weights or class names."""
        return self.source.is_dir()

    @property
    def both(self) -> dict[str, Scores]:
        return {"raw": self.raw, f"corrected: {self.correction}": self.corrected}

    @cached_property
    def held_out(self) -> list[tuple[Array, Array]]:
        """Each state's features and labels."""
        states = (HeldOut.load(self.source, state + 1) for state in range(self.raw.states))
        return [(each.features, each.labels) for each in states]

    @cached_property
    def _last(self) -> tuple[list[str], list[Array]]:
        from adbic_export.storage import load
        from adbic_trainers.research.runs import checkpoint_path

        checkpoint = load(checkpoint_path(self.source, self.raw.states))
        raw = corrected = checkpoint.head.readout.weight
        if self.pool:
            if change := self.pool.change(self.raw, self.raw.states):
                corrected = change.linear(raw.T).T
        elif self.table:  # Shown even where export would refuse it.
            corrected = checkpoint.head.readout.folded(self.table, checkpoint.sizes_by_state).weight
        else:
            corrected = choice.choose_correction(checkpoint).readout.weight
        return checkpoint.class_names, [np.linalg.norm(each, axis=1) for each in (raw, corrected)]

    @property
    def class_names(self) -> list[str]:
        columns = range(sum(self.raw.group_sizes))
        return self._last[0] if self.is_run else [f"column {index}" for index in columns]

    @property
    def weight_norms(self) -> list[Array]:
        """Of the last state's classes, raw and corrected."""
        return self._last[1]
