"""adbic correct and drift"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from adbic.cli.options import PATH, json_option, overwrite_option, threads_option
from adbic.cli.terminal import columns, fail_on, say
from adbic_runtime.files import locked

if TYPE_CHECKING:
    from adbic_models.corrections.findings import Findings


@click.command()
@click.argument("model", type=PATH)
@click.argument("images", nargs=-1)
@click.option("--out", type=PATH, required=True, help="The corrected model.")
@click.option("--undo", is_flag=True, help="Drop the adaptation to an inbox. It takes no IMAGES.")
@overwrite_option
@json_option
@threads_option
def correct(
    model: Path, images: tuple[str, ...], out: Path, undo: bool, as_json: bool, **options: Any
) -> None:
    """Adapt a model to a new camera, or correct its bias, from unlabelled IMAGES.

    A checkpoint or learnable model is adapted to the camera. Any other ONNX file is corrected if it
    favours its newer classes. If the images show no need, the model is written as it is.
    """
    import adbic_trainers

    if undo == bool(images) or (undo and as_json):
        raise click.UsageError("Give IMAGES, or else --undo with no IMAGES or --json.")
    if undo:
        with locked(out):
            (learner := adbic_trainers.Learner.load(model)).undo_correction()
            learner.save(out, options["overwrite"])
        say(f"wrote {out}: version {learner.version}")
        return
    given = images[0] if len(images) == 1 else images
    findings = adbic_trainers.correct(model, given, out, **options)
    click.echo(json.dumps(asdict(findings)) if as_json else _text(findings))
    fail_on(findings.errors)


@click.command()
@click.argument("model", type=PATH)
@click.argument("images", nargs=-1, required=True)
@json_option
@threads_option
def drift(model: Path, images: tuple[str, ...], as_json: bool, threads: int | None) -> None:
    """Tell whether unlabelled IMAGES come from other conditions than a model knows."""
    import adbic_trainers

    found = adbic_trainers.drift(model, images[0] if len(images) == 1 else images, threads=threads)
    table = columns([("class", "% of answers"), *sorted(found.shares.items(), key=lambda e: -e[1])])
    verdict = f"{'drifted' if found.drifted else 'no drift'}: distance {found.distance:.2f}"
    text = f"{table}\n{verdict}, {found.unknown:.0f}% of {found.images} unknown\n{found.advice}"
    click.echo(json.dumps(asdict(found)) if as_json else text)
    fail_on(found.errors)


def _text(findings: "Findings") -> str:
    before, after = findings.before, findings.after
    by_group = enumerate(zip(findings.group_sizes, before.shares, after.shares, strict=True), 1)
    rows = [
        ("group", "classes", "% of answers", "corrected"),
        *((at, *row) for at, row in by_group),
    ]
    rows.append(("mean confidence", "", before.confidence, after.confidence))
    verdict = "corrected from" if findings.corrected else "left as it is, after"
    table = columns(rows if findings.corrected else [row[:-1] for row in rows])
    return f"{table}\n{verdict} {findings.images} images: {findings.reason}"
