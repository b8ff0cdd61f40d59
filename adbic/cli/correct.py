"""adbic correct"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from adbic.cli.options import PATH, json_option, overwrite_option, threads_option
from adbic.cli.terminal import columns, fail_on

if TYPE_CHECKING:
    from adbic_export.correcting import Findings


@click.command()
@click.argument("model", type=PATH)
@click.argument("images", nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="The corrected model, a .onnx file.")
@overwrite_option
@json_option
@threads_option
def correct(model: Path, images: tuple[str, ...], out: Path, as_json: bool, **options: Any) -> None:
    """Correct a model's bias toward its newer classes, from unlabelled IMAGES.

    MODEL is an imported or exported ONNX file, or a checkpoint. If the images show no bias, it is
    written as it is.
    """
    from adbic_export.correcting import correct_model

    findings = correct_model(model, images[0] if len(images) == 1 else images, out, **options)
    click.echo(json.dumps(asdict(findings)) if as_json else _text(findings))
    fail_on(findings.errors)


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
