"""adbic diff and adbic update"""

from pathlib import Path

import click

from adbic.cli.options import PATH
from adbic.cli.terminal import say
from adbic_runtime.updates import diff_models, update_model


@click.command()
@click.argument("old", type=PATH)
@click.argument("new", type=PATH)
@click.option("--out", type=PATH, required=True, help="The update to write, an .npz file.")
def diff(old: Path, new: Path, out: Path) -> None:
    """Write a small file that takes one version of a model to the next."""
    share = diff_models(old, new, out)
    say(f"wrote {out}: {out.stat().st_size / 1000:,.0f} KB, {share:.1%} of {new}")


@click.command()
@click.argument("old", type=PATH)
@click.argument("update", type=PATH)
@click.option("--out", type=PATH, required=True, help="The new model. It may be OLD itself.")
def update(old: Path, update: Path, out: Path) -> None:
    """Apply the file that diff wrote."""
    update_model(old, update, out)
    say(f"wrote {out}")
