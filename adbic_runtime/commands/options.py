"""Options that several commands share."""

from pathlib import Path

import click

# Unchecked here: the code that opens a path says what is wrong with it, in one line.
PATH = click.Path(path_type=Path, readable=False)

params_option = click.option(
    "--params", metavar="TABLE", help="An adBiC table: a path, or a shipped one such as lucir_s10."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
threads_option = click.option(
    "--threads", type=click.IntRange(1, 1024), help="Default: the cores that this process may use."
)
