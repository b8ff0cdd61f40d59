"""adbic eval"""

import json
from pathlib import Path
from typing import Any

import click

from adbic.cli.options import (
    PATH,
    json_option,
    min_confidence_option,
    params_option,
    threads_option,
)
from adbic.cli.terminal import classes_table, columns, confusions_table, fail_on, say, wrong_table
from adbic_runtime.classifier import Classifier
from adbic_runtime.errors import AdbicError
from adbic_runtime.scoring.evaluation import evaluate_model
from adbic_runtime.table import Table
from adbic_trainers.research.evaluation import Pool, evaluate_scores

MISTAKES_SHOWN = 10


@click.command("eval")
@click.argument("source", type=PATH)
@click.argument("images", type=PATH, nargs=-1)
@params_option
@click.option(
    "--unlabelled",
    type=PATH,
    metavar="POOL",
    help="Correct as `adbic correct` would, from this scores file. Its labels are not read.",
)
@min_confidence_option
@click.option(
    "--foreign",
    "unrelated",
    type=PATH,
    multiple=True,
    help="Images that show none of the classes, to see how many each threshold lets in.",
)
@json_option
@threads_option
def evaluate(
    source: Path, images: tuple[Path, ...], unlabelled: Path | None, as_json: bool, **options: Any
) -> None:
    """Measure accuracy: of scores or a run, or of a model on IMAGES: folders or CSV files."""
    unrelated, min_confidence = options.pop("unrelated"), options["min_confidence"]
    if not images:
        if source.suffix == ".onnx":
            raise AdbicError(f"{source}: a model needs images: adbic eval {source} IMAGES")
        if min_confidence or unrelated:
            raise AdbicError(f"{source}: --min-confidence and --foreign need a model and images")
        pool = Pool.load(unlabelled) if unlabelled else None
        report = evaluate_scores(source, Table.given(options["params"]), pool)
        click.echo(json.dumps(report) if as_json else _scores_text(report))
        return
    if unlabelled:
        raise AdbicError(f"{source}: --unlabelled is for scores; for a model, run adbic correct")
    model = Classifier(source, **options)
    report = evaluate_model(model, images, unrelated)
    click.echo(json.dumps(report) if as_json else _model_text(report))
    if (min_confidence or unrelated) and not as_json:
        click.echo(f"\n{_thresholds_text(report)}")
    if unknown := report["unknown_classes"]:
        say(f"left out {len(unknown)} classes that the model has not learned: {', '.join(unknown)}")
    fail_on(report["errors"])


def _scores_text(report: dict[str, Any]) -> str:
    shown = {"raw top-1": "raw_accuracy", "raw top-5": "raw_top5_accuracy"}
    if report["correction"] != "none":
        shown |= {"top-1": "accuracy", "top-5": "top5_accuracy"}
    states = [
        (state["state"], state["classes"], *(state[key] for key in shown.values()))
        for state in report["states"]
    ]
    means = [
        report[key.replace("raw_", "raw_mean_") if "raw" in key else f"mean_{key}"]
        for key in shown.values()
    ]
    table = columns([("state", "classes", *shown), *states, ("mean", "", *means)])
    return f"{table}\ncorrection: {report['correction']}; the mean leaves out state 1"


def _thresholds_text(report: dict[str, Any]) -> str:
    headings = "min confidence", "right kept", "wrong kept", "top-1 of kept", "unrelated accepted"
    return columns([headings, *(tuple(row.values()) for row in report["thresholds"])])


def _model_text(report: dict[str, Any]) -> str:
    overall = columns(
        [
            ("images", report["images"]),
            ("correction", report["correction"]),
            ("top-1", report["accuracy"]),
            ("top-5", report["top5_accuracy"]),
            ("calibration error", report["calibration_error"]),
            *((f"top-1, group {group}", each) for group, each in enumerate(report["groups"], 1)),
        ]
    )
    tables = [classes_table(report)]
    if wrong := len(report["wrong"]):
        tables += [confusions_table(report, MISTAKES_SHOWN), wrong_table(report, MISTAKES_SHOWN)]
    if wrong > MISTAKES_SHOWN:
        tables[-1] += f"\n--json lists all {wrong}"
    return "\n\n".join([*tables, overall])  # Last, so that it stays on the screen.
