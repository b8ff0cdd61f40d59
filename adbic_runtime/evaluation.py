"""What `adbic eval` reports: for scores, for a run, and for a model on labelled images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from adbic_runtime.classifier import Classifier
from adbic_runtime.errors import AdbicError, StrPath
from adbic_runtime.folders import class_folders
from adbic_runtime.held_out import HeldOut
from adbic_runtime.metrics import Outcomes, incremental_mean, outcomes_by_state
from adbic_runtime.policy import REALIGNED_ALREADY, default_correction
from adbic_runtime.scores import Scores
from adbic_runtime.table import Table
from adbic_runtime.terminal import progress


def evaluate_scores(source: StrPath, table: Table | None) -> dict[str, Any]:
    raw = Scores.load(source)
    correction, corrected = corrected_scores(source, raw, table)
    sizes = raw.group_sizes
    pairs = zip(outcomes_by_state(raw), outcomes_by_state(corrected), strict=True)
    states: list[dict[str, Any]] = [
        {
            "state": state,
            "classes": sum(sizes[:state]),
            **{f"raw_{key}": each for key, each in _summary(before, sizes[:state]).items()},
            **_summary(after, sizes[:state]),
        }
        for state, (before, after) in enumerate(pairs, 1)
    ]
    means = {
        f"{prefix}mean_{key}": incremental_mean([state[prefix + key] for state in states])
        for key in ("accuracy", "top5_accuracy", "calibration_error")
        for prefix in ("raw_", "")
    }
    return {"correction": correction, **means, "states": states}


def corrected_scores(source: StrPath, raw: Scores, table: Table | None) -> tuple[str, Scores]:
    """The correction and its scores: the table's, or for a run, those of a default export."""
    if table:
        return "params", raw.corrected(table)
    correction = default_correction(raw.metadata.get("method"), raw.states)
    if correction == "realign" and Path(source).is_dir():
        return correction, realigned(source, raw)
    return "none", raw


def realigned(run: StrPath, raw: Scores) -> Scores:
    if raw.metadata.get("method") in REALIGNED_ALREADY:
        return raw
    scores = raw.scores[:1]
    for state in range(2, raw.states + 1):
        held_out = HeldOut.load(run, state)
        scores.append(held_out.statistics.discriminant()(held_out.features))
    return replace(raw, scores=scores)


def evaluate_model(model: Classifier, images: StrPath) -> dict[str, Any]:
    files = class_folders(images)
    columns = {name: column for column, name in enumerate(model.class_names)}
    known = {name: paths for name, paths in files.items() if name in columns}
    if not known:
        raise AdbicError(f"{images}: none of its classes is one that {model.path} knows")
    labels = [columns[name] for name, paths in known.items() for _ in paths]
    predictions = model.predict_many(path for paths in known.values() for path in paths)
    rows, errors = [], []
    for label, prediction in zip(labels, progress(predictions, total=len(labels)), strict=True):
        if prediction.scores is None:
            errors.append(f"{prediction.path}: {prediction.error}")
        else:
            one = Outcomes.of(prediction.scores[None], np.array([label]))
            rows.append((label, one.ranks.item(), one.confidences.item()))
    if not rows:
        raise AdbicError(f"{images}: no image could be read; {errors[0]}")
    return {
        "correction": "params" if model.params else model.info.correction,
        "images": len(rows),
        **_summary(Outcomes(*map(np.array, zip(*rows, strict=True))), model.group_sizes),
        "unknown_classes": sorted(files.keys() - known.keys()),
        "errors": errors,
    }


def _summary(outcomes: Outcomes, group_sizes: list[int]) -> dict[str, Any]:
    return {
        "accuracy": outcomes.accuracy(),
        "top5_accuracy": outcomes.accuracy(5),
        "calibration_error": outcomes.calibration_error(),
        "groups": outcomes.by_group(group_sizes),
    }
