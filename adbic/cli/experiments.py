"""adbic run, survey, thesis and methods"""

import json
from pathlib import Path
from typing import Any

import click

from adbic.cli.options import PATH, POSITIVE, Several, json_option
from adbic.cli.running import logging_to_terminal
from adbic.cli.terminal import columns, say
from adbic.cli.training_options import (
    METHOD,
    jobs_option,
    method_options,
    reference_options,
    selection_option,
    training_options,
)
from adbic_models.corrections.choice import default_remedy
from adbic_runtime.errors import AdbicError, blame
from adbic_runtime.files import atomic_write
from adbic_trainers.methods.catalogue import BUILT_IN, PLUGINS
from adbic_trainers.methods.registry import METHODS, method_named
from adbic_trainers.research.plans import (
    ORDER_SEED,
    Dataset,
    Plan,
    even_sizes,
    grouped,
    reference_pool,
    shuffled,
)
from adbic_trainers.research.survey import survey_plans, survey_results
from adbic_trainers.research.thesis import Grid
from adbic_trainers.settings import Settings

STACKS = "ft+init+l2", "ft+init+l2+mc", "ft+th", "ft+nem", "ft+adbic", "ft+bal", "lwf+siw"
HEADER = (
    *("method", "memory", "none", "auto", "auto is", "auto top-5", "G_IL none", "G_IL auto"),
    *("core-minutes", "checkpoint MB", "images/s"),
)


@click.command()
@click.argument("dataset", type=PATH)
@click.option("--states", type=click.IntRange(2), default=10, show_default=True)
@click.option("--out", type=PATH, required=True, help="For the runs and results.json. It resumes.")
@click.option(
    "--methods",
    type=Several(METHOD),
    default=",".join([*(each.name for each in BUILT_IN if each.trains_first), *STACKS]),
    help="Default: every method, and the usual plug-ins. G_IL needs joint.",
)
@click.option(
    "--memory",
    "memories",
    type=Several(click.IntRange(0)),
    help="Memory sizes to sweep, such as 0,1000. Default: 0, and no method that needs more.",
)
@selection_option
@jobs_option
@training_options
def survey(dataset: Path, states: int, out: Path, jobs: int, **options: Any) -> None:
    """Compare methods on DATASET: accuracy, G_IL, training time, size and speed."""
    methods, memories = options.pop("methods"), options.pop("memories")
    source = click.get_current_context().get_parameter_source("methods")
    if source == click.core.ParameterSource.DEFAULT and not any(memories or []):
        methods = [each for each in methods if method_named(each).memory != "needed"]
    data = Dataset.load(dataset)
    plans = survey_plans(data, states, methods, memories or [0], options, out)

    run_plans(plans, jobs)
    joint, rows = survey_results(plans)
    _write_results(out, {"states": states, "joint": joint, "rows": rows})
    click.echo(columns([HEADER, *map(_cells, rows)]))


def run_plans(plans: list[Plan], jobs: int = 1, address: str | None = None) -> None:
    from adbic_trainers.research.runs import run_all  # It needs torch.

    run_all(plans, jobs, logging_to_terminal, address)


def _write_results(out: Path, results: dict[str, Any]) -> None:
    with atomic_write(out / "results.json", "w", encoding="utf-8") as stream:
        json.dump(results, stream, indent=1)
    say(f"wrote {out / 'results.json'}")


def _cells(row: dict[str, Any]) -> tuple[object, ...]:
    none, auto, seconds = row["none"], row["auto"], row["training_seconds"]
    return (
        *(row["method"], row["memory"], none["top1"], auto["top1"], row["auto_is"], auto["top5"]),
        *(none["g_il"], auto["g_il"], seconds and seconds / 60, row["checkpoint_bytes"] / 1e6),
        round(row["images_per_second"]),
    )


@click.command()
@click.argument("dataset", type=PATH)
@click.option("--states", type=POSITIVE, help="Split the classes evenly into this many states.")
@click.option("--first", type=POSITIVE, help="With --states: the classes in state 1.")
@click.option(
    "--groups", type=Several(POSITIVE), help="Instead of --states: the classes in each state."
)
@click.option("--out", type=PATH, required=True, help="The run's folder. A run in it is resumed.")
@click.option(
    "--order-seed", type=click.IntRange(0, 2**32 - 1), default=ORDER_SEED, show_default=True
)
@click.option(
    "--train-share",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    help="Use this share of each class's training images.",
)
@click.option(
    "--reuse", type=PATH, help="A run that trained alike, to read out and not train again."
)
@method_options
@training_options
def run(dataset: Path, out: Path, reuse: Path | None, **options: Any) -> None:
    """Split DATASET, with train/ and test/ or val/, into states and learn them in turn."""
    states, first, groups = map(options.pop, ("states", "first", "groups"))
    if bool(states) == bool(groups) or (groups and first):
        raise AdbicError("give either --states, with --first if you like, or --groups")
    data = Dataset.load(dataset).thinned(options.pop("train_share"))
    names = shuffled(list(data.train), options.pop("order_seed"))
    with blame(dataset):
        classes = grouped(names, groups or even_sizes(len(names), states or 1, first))

    run_plans([Plan(data, classes, Settings.first(options), out, reuse)])
    say(f"done; see the results with: adbic eval {out}")


@click.command()
@click.argument("dataset", type=PATH)
@click.argument("reference_images", type=PATH)
@click.option("--out", type=PATH, required=True, help="For the runs and results.json. It resumes.")
@click.option("--methods", type=Several(METHOD), default="lwf,lucir,ftplus,siw", show_default=True)
@click.option("--states", type=Several(click.IntRange(2)), default="5,10,20", show_default=True)
@click.option("--references", type=POSITIVE, default=10, show_default=True)
@click.option("--half/--no-half", default=True, help="Also learn half the target. Default: yes.")
@click.option("--joint/--no-joint", default=True, help="Also learn the upper bound. Default: yes.")
@reference_options
@training_options
def thesis(dataset: Path, reference_images: Path, out: Path, jobs: int, **options: Any) -> None:
    """Repeat the thesis's experiments on DATASET, with references from REFERENCE_IMAGES."""
    data, take = Dataset.load(dataset), options.pop
    targets = {"target": data} | ({"half": data.thinned(0.5)} if take("half") else {})
    pool = reference_pool(reference_images, take("exclude"), take("name"))
    methods, states = (list(dict.fromkeys(take(key))) for key in ("methods", "states"))
    fitting = take("objective"), take("shrinkage")
    grid = Grid(targets, pool, methods, states, take("references"), take("joint"), options, out)
    run_plans(grid.plans(), jobs)
    _write_results(out, results := grid.results(*fitting))
    cells, keys = results["cells"], ("target", "method", "states", "references")
    rows = [
        (*(cell[key] for key in keys), *(each["top1"] for each in cell["corrections"].values()))
        for cell in cells
    ]
    click.echo(columns([(*keys, *cells[0]["corrections"]), *rows]))
    for target, accuracy in results["joint"].items():
        click.echo(f"joint, {target}: {accuracy:.2f}")


METHOD_COLUMNS = "method", "memory", "stores", "auto", "paper"
PLUGIN_COLUMNS = "plug-in", "memory", "gives", "paper"


@click.command()
@json_option
def methods(as_json: bool) -> None:
    """List the methods and plug-ins, with what each stores and its paper."""
    whole = [
        (name, each.memory, each.stores, default_remedy(each.bias, 2), each.paper)
        for name, each in METHODS.items()
    ]
    plugins = [(name, each.memory, each.gives, each.paper) for name, each in PLUGINS.items()]
    if as_json:
        listed = {
            "methods": [dict(zip(METHOD_COLUMNS, row, strict=True)) for row in whole],
            "plugins": [dict(zip(PLUGIN_COLUMNS, row, strict=True)) for row in plugins],
        }
        click.echo(json.dumps(listed))
        return
    click.echo(columns([METHOD_COLUMNS, *whole]))
    click.echo("\nAll store a network and class statistics; images only with --memory N.")
    takers = " and ".join(name for name, each in METHODS.items() if each.takes_plugins)
    click.echo(f"Plug-ins stack on {takers}, as in ft+init+l2+mc or lwf+siw.\n")
    click.echo(columns([PLUGIN_COLUMNS, *plugins]))
