"""Methods side by side on one data set: the runs that this needs, and a row of results for each."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from adbic_models.corrections.choice import default_remedy
from adbic_models.corrections.scores import (
    Scores,
    gap_to_joint,
    incremental_mean,
    outcomes_by_state,
)
from adbic_runtime.classifier import Classifier
from adbic_runtime.errors import AdbicError, blame
from adbic_trainers.methods.registry import method_named
from adbic_trainers.research.evaluation import HeldOut, realigned
from adbic_trainers.research.plans import (
    Dataset,
    Plan,
    even_sizes,
    grouped,
    sharing_training,
    shuffled,
)
from adbic_trainers.settings import Options, Settings

TIMED_SECONDS = 0.3


def survey_plans(
    data: Dataset,
    states: int,
    methods: Sequence[str],
    memories: Sequence[int],
    options: Options,
    out: Path,
) -> list[Plan]:
    """Every method with every memory size that it can take. The upper bound has one state."""
    names, plans = shuffled(list(data.train)), []
    for method in dict.fromkeys(methods):
        rule, at_once = method_named(method).memory, method_named(method).needs_old_images
        sizes = [0] if rule == "no" else [each for each in memories if each or rule != "needed"]
        if not sizes:
            raise AdbicError(f"{method} needs stored images; add a size to --memory")
        with blame(data.name):
            groups = grouped(names, even_sizes(len(names), 1 if at_once else states))
        for size in dict.fromkeys(sizes):
            chosen = Settings.first({**options, "method": method, "memory": size})
            plans.append(Plan(data, groups, chosen, out / f"{method}_m{size}"))
    return sharing_training(plans)


def survey_results(plans: Sequence[Plan]) -> tuple[float | None, list[dict[str, Any]]]:
    """Export each finished plan. Return the upper bound's top-1, if it is there, and the rows."""
    from adbic_export.exporter import export_model
    from adbic_export.storage import load
    from adbic_trainers.research.runs import checkpoint_path

    bound = next((plan.out for plan in plans if plan.settings.description.needs_old_images), None)
    joint = outcomes_by_state(Scores.load(bound))[0].accuracy() if bound else None
    rows = []
    for plan in plans:
        checkpoint, model = checkpoint_path(plan.out, len(plan.groups)), plan.out / "model.onnx"
        export_model(load(checkpoint), checkpoint, model)
        rows.append(result_row(plan, checkpoint, model, joint))
    return joint, rows


def result_row(plan: Plan, checkpoint: Path, model: Path, joint: float | None) -> dict[str, Any]:
    """Accuracies are means over states 2 to S. `joint` is the upper bound's top-1."""
    raw, method = Scores.load(plan.out), plan.settings.method
    auto = default_remedy(raw.bias, raw.states)
    outcomes = {
        "none": outcomes_by_state(raw),
        "realign": outcomes_by_state(realigned(plan.out, raw)),
    }
    row: dict[str, Any] = {"method": method, "memory": plan.settings.memory, "auto_is": auto}
    for name, by_state in outcomes.items():
        top1 = incremental_mean([each.accuracy() for each in by_state])
        row[name] = {
            "top1": top1,
            "top5": incremental_mean([each.accuracy(5) for each in by_state]),
            "last": by_state[-1].accuracy(),
            "g_il": None if joint is None else gap_to_joint([top1], [joint]),
        }
    seconds = sum(HeldOut.seconds_of(plan.out, state + 1) for state in range(raw.states))
    return row | {
        "auto": row[auto],
        "training_seconds": seconds if np.isfinite(seconds) else None,
        "checkpoint_bytes": checkpoint.stat().st_size,
        "model_bytes": model.stat().st_size,
        "images_per_second": _speed(Classifier(model, threads=1)),
    }


def _speed(model: Classifier) -> float:
    """On one core, from ready pixels: the best of three, since other work can only slow it."""
    size = model.info.preprocessing.size
    pixels = np.random.default_rng(0).integers(256, size=(32, size, size, 3), dtype=np.uint8)
    rates = []
    for _ in range(3):
        start, done = time.perf_counter(), 0
        while time.perf_counter() - start < TIMED_SECONDS:
            done += len(list(model.predict_many(pixels)))
        rates.append(done / (time.perf_counter() - start))
    return max(rates)
