"""Options that several commands share."""

from pathlib import Path
from typing import Any

import click

# Unchecked here: the code that opens a path says what is wrong with it, in one line.
PATH = click.Path(path_type=Path, readable=False)
POSITIVE = click.IntRange(1)


class Several(click.ParamType):  # type: ignore[type-arg]
    name = "A,B,..."

    def __init__(self, each: Any) -> None:
        self.each = each

    def convert(self, value: Any, param: Any, ctx: Any) -> list[Any]:
        return [self.each.convert(part, param, ctx) for part in value.split(",")]


params_option = click.option(
    "--params", metavar="TABLE", help="An adBiC table: a path, or a shipped one such as lucir_s10."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
ray_option = click.option(
    "--ray", metavar="ADDRESS", help="Distribute the work over a Ray cluster: HOST:PORT, or auto."
)
threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), help="Default: the cores that this process may use."
)
min_confidence_option = click.option(
    "--min-confidence",
    type=click.FloatRange(0, 1),
    default=0.0,
    help='Label an image "unknown" where the confidence is lower.',
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace --out even if it loses or is contradicted."
)
