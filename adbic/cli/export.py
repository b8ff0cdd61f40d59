"""adbic export, which is also adbic-export"""

from pathlib import Path

import click

from adbic.cli import running
from adbic.cli.options import PATH, overwrite_option, params_option
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import check_writable
from adbic_runtime.kinds import Kind
from adbic_runtime.table import Table


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--model", type=PATH, help="A checkpoint, or a learnable model.")
@click.option("--backbone", help="Instead of --model: a timm model, with its own ImageNet head.")
@click.option("--weights", metavar="FILE", help="With --backbone: its weights, not downloaded.")
@params_option
@click.option("--out", type=PATH, help="Default: the model's name with .onnx, or .int8.onnx.")
@click.option(
    "--correction",
    type=click.Choice(["auto", "none", "table", "realign"]),
    default="auto",
    help="Default: the --params table if one is given, else the best that the checkpoint allows.",
)
@click.option("--save-table", type=PATH, help="With --correction table: also write that table.")
@click.option("--int8", type=PATH, metavar="IMAGES", help="Quantise, calibrating on these images.")
@click.option("--learnable", is_flag=True, help="Also carry the class statistics, to learn on.")
@overwrite_option
def export(
    model: Path | None,
    backbone: str | None,
    weights: str | None,
    params: str | None,
    out: Path | None,
    correction: str,
    save_table: Path | None,
    int8: Path | None,
    learnable: bool,
    overwrite: bool,
) -> None:
    """Write one ONNX file, with the correction folded in."""
    if bool(model) == bool(backbone) or (model and weights):
        raise AdbicError("give either --model, or --backbone with or without --weights")
    if save_table and correction != "table":
        raise AdbicError("--save-table needs --correction table")
    stem = model.with_suffix("") if model else backbone
    out = out or Path(f"{stem}{'.int8' * bool(int8)}.onnx")
    check_writable(out, model, params, kind=Kind.LEARNABLE if learnable else Kind.MODEL)
    if save_table:
        check_writable(save_table, model, out, kind=Kind.TABLE)
    given_table = Table.given(params)

    from adbic_export.exporter import export_model
    from adbic_export.storage import load

    if model:
        source = load(model)
    else:
        from adbic_models.imported.imagenet import imagenet_model

        source = imagenet_model(str(backbone), weights)
    chosen = export_model(
        source, model or backbone, out, correction, given_table, int8, learnable, overwrite
    )
    if chosen.table and save_table:
        chosen.table.save(save_table)


def main() -> None:
    running.main(export)
