"""Score every correction on finished runs, from their held-out features.

python benchmarks/corrections.py RUN... [--own-table]
"""

from pathlib import Path

import click

from adbic.cli.terminal import columns
from adbic_export.storage import load
from adbic_models.corrections.own_table import own_table
from adbic_models.corrections.scores import Scores
from adbic_runtime import Table
from adbic_trainers.research.evaluation import evaluate_scores
from adbic_trainers.research.runs import checkpoint_path


def table_from_statistics(run: Path, states: int) -> Table:
    """At each state, the row that `--correction table` would fold in."""
    tables = [own_table(load(checkpoint_path(run, s))) for s in range(2, states + 1)]
    return Table.from_rows([table.row(table.states) for table in tables])


def score(run: Path, with_own_table: bool) -> dict[str, object]:
    scores = Scores.load(run)
    name = f"{scores.metadata['method']}_s{scores.states}"
    auto = evaluate_scores(run, None)
    own = evaluate_scores(run, table_from_statistics(run, scores.states)) if with_own_table else {}
    return {
        "run": name,
        "raw": auto["raw_mean_accuracy"],
        "shipped": evaluate_scores(run, Table.load(name))["mean_accuracy"],
        "table": own.get("mean_accuracy"),
        "realign": auto["mean_accuracy"],
        "raw, last": auto["states"][-1]["raw_accuracy"],
        "realign, last": auto["states"][-1]["accuracy"],
        "least gain": min(each["accuracy"] - each["raw_accuracy"] for each in auto["states"][1:]),
        "raw ECE": auto["raw_mean_calibration_error"],
        "table ECE": own.get("mean_calibration_error"),
        "realign ECE": auto["mean_calibration_error"],
    }


@click.command()
@click.argument("runs", nargs=-1, required=True, type=Path)
@click.option("--own-table", "with_own_table", is_flag=True, help="Also score --correction table.")
def main(runs: tuple[Path, ...], with_own_table: bool) -> None:
    rows = [score(run, with_own_table) for run in runs]
    print(columns([list(rows[0]), *(list(row.values()) for row in rows)]))


if __name__ == "__main__":
    main()
