"""How a run, or a scores file, fares at each state: raw and corrected."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from adbic_models.corrections.choice import Remedy, default_remedy
from adbic_models.corrections.scores import Scores, incremental_mean, outcomes_by_state
from adbic_runtime.errors import AdbicError, StrPath
from adbic_runtime.scoring.summary import summary
from adbic_runtime.table import Table
from adbic_trainers.research.held_out import HeldOut
from adbic_trainers.research.pools import Pool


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
