"""adbic fit, transfer, compare and report"""

import json
from pathlib import Path
from typing import Any

import click

from adbic.cli.experiments import run_plans
from adbic.cli.options import PATH, POSITIVE, json_option, params_option, ray_option
from adbic.cli.terminal import columns, say
from adbic.cli.training_options import (
    fitting_options,
    layer_option,
    method_options,
    reference_options,
    training_options,
)
from adbic_models.corrections.fitting import average, fit_average, fit_table
from adbic_models.corrections.scores import SCORES_FILE, Scores
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import atomic_write, check_writable
from adbic_runtime.kinds import Kind
from adbic_runtime.table import Table
from adbic_runtime.terminal import progress
from adbic_trainers.research.evaluation import Pool
from adbic_trainers.research.plans import OBJECTIVE, SHRINKAGE, reference_plans, reference_pool
from adbic_trainers.research.thesis import analyse
from adbic_trainers.settings import Settings


@click.command()
@click.argument("scores", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="The table to write.")
@layer_option
@fitting_options("accuracy", 0.0)
def fit(scores: tuple[Path, ...], out: Path, layer: str, objective: str, shrinkage: float) -> None:
    """Fit a table on each scores file or run, and write their average."""
    check_writable(out, *scores, *(each / SCORES_FILE for each in scores), kind=Kind.TABLE)
    table = fit_average(progress(scores), layer, objective, shrinkage)
    table.save(out)
    say(f"wrote {out}: {table.states} states, {table.values.size} floats")


@click.command()
@click.argument("images", type=PATH)
@click.option("--states", type=click.IntRange(2), required=True)
@click.option("--classes", type=POSITIVE, required=True, help="Classes in each reference.")
@click.option("--references", type=POSITIVE, default=4, show_default=True)
@click.option("--out", type=PATH, required=True, help="For the runs and table.npz. It resumes.")
@reference_options
@ray_option
@layer_option
@method_options
@training_options
def transfer(images: Path, out: Path, references: int, jobs: int, **options: Any) -> None:
    """Make a table: draw references from IMAGES, learn and fit each, and average."""
    take = options.pop
    pool, ray = reference_pool(images, take("exclude"), take("name")), take("ray")
    draws, fitting = (
        (take("classes"), take("states")),
        [*map(take, ("layer", "objective", "shrinkage"))],
    )
    plans = reference_plans(pool, *draws, references, Settings.first(options), out)
    run_plans(plans, jobs, ray)
    table = fit_average([plan.out for plan in plans], *fitting)
    table.save(out / "table.npz")
    say(f"wrote {out / 'table.npz'} from {references} references")


@click.command()
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, default="report.html", show_default=True)
@params_option
@click.option(
    "--reference",
    "references",
    type=PATH,
    multiple=True,
    help="Instead of --params: a run or scores file to transfer a table from. It repeats.",
)
@click.option(
    "--unlabelled",
    type=PATH,
    metavar="POOL",
    help="Instead of a table: the same run's scores on other images, to correct it from.",
)
def report(runs: list[Path], out: Path, references: list[Path], **options: Any) -> None:
    """Write one page on what the correction does to each RUN, or scores file.

    A run of the method joint is drawn as the upper bound.
    """
    params, unlabelled = options["params"], options["unlabelled"]
    if params and references:
        raise AdbicError("give either --params or --reference")
    if out.suffix.lower() != ".html":
        raise AdbicError(f"{out}: --out must end in .html")
    check_writable(out, kind=Kind.TEXT)

    from adbic.pages.report import write_report
    from adbic_trainers.research.measures import Subject

    tables = [fit_table(Scores.load(each), "adbic", OBJECTIVE, SHRINKAGE) for each in references]
    table = average(tables) if tables else Table.given(params)
    raws = [Scores.load(each) for each in runs]
    pool = Pool.load(unlabelled) if unlabelled else None
    if pool and sum(raw.bias != "none" for raw in raws) > 1:
        raise AdbicError(f"{unlabelled}: holds one run's scores, so give only that run")
    subjects = [Subject.of(raw, table, pool) for raw in raws if raw.bias != "none"]
    joints = [Subject.of(raw, None) for raw in raws if raw.bias == "none"]
    with atomic_write(out, "w", encoding="utf-8") as stream:
        write_report(stream, subjects or joints, joints if subjects else [], tables)
    say(f"wrote {out}")


@click.command()
@click.argument("target", type=PATH)
@click.argument("references", type=PATH, nargs=-1, required=True)
@fitting_options(OBJECTIVE, SHRINKAGE)
@json_option
def compare(
    target: Path, references: tuple[Path, ...], objective: str, shrinkage: float, as_json: bool
) -> None:
    """Score TARGET raw, and with BiC, adBiC and the oracle transferred from REFERENCES.

    Each is a run or a scores file.
    """
    report = analyse(Scores.load(target), list(map(Scores.load, references)), objective, shrinkage)
    if as_json:
        click.echo(json.dumps(report))
        return
    means = [(name, each["top1"], each["top5"]) for name, each in report["corrections"].items()]
    by_count = [tuple(each.values()) for each in report["by_reference_count"]]
    click.echo(columns([("correction", "top-1", "top-5"), *means]) + "\n")
    click.echo(columns([("references", "top-1", "deviation"), *by_count]))
