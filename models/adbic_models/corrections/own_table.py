"""Fitting and judging tables on what a model itself remembers."""

from dataclasses import dataclass

import numpy as np

from adbic_models.corrections.drawn import Drawn
from adbic_models.corrections.fitting import fit_on_memory, fit_row
from adbic_models.corrections.objectives import identity_row
from adbic_models.model import Model
from adbic_models.readout import Readout
from adbic_runtime.errors import AdbicError
from adbic_runtime.scoring.metrics import Outcomes
from adbic_runtime.table import Table, check_correctable


@dataclass(frozen=True)
class Estimate:
    """Top-1 on features drawn from the statistics. It runs high; the differences count."""

    old: float
    new: float
    overall: float


@dataclass(frozen=True)
class Effect:
    raw: Estimate
    table: Estimate
    realigned: Estimate

    def __str__(self) -> str:
        named = {"uncorrected": self.raw, "with the table": self.table, "realigned": self.realigned}
        return "estimated accuracy (old classes, new classes): " + "; ".join(
            f"{name} {each.overall:.1f} ({each.old:.0f}, {each.new:.0f})"
            for name, each in named.items()
        )


def own_table(model: Model) -> Table:
    """A table fitted on the memory's images, or else on features drawn from the statistics.

    Earlier states' rows do nothing.
    """
    sizes = model.group_sizes
    check_correctable(model.method, model.head.bias_status)
    if len(sizes) < 2:
        raise AdbicError("is at state 1, and a table starts at state 2")
    row, present = identity_row(model.state), np.flatnonzero(model.sizes_by_state)
    if exemplars := model.backbone.exemplars(sum(sizes)):
        features, labels = exemplars
        source, row[present] = "memory", fit_on_memory(model.head.readout(features), labels, sizes)
    else:
        source, drawn = "statistics", Drawn.of(model.gaussian_head().statistics, sizes)
        row[present] = fit_row(*drawn.scores(model.head.readout), drawn.widths, "adbic", "accuracy")
    metadata = {**_traits(model), "references": [f"the model's own {source}"]}
    return Table.from_rows([*map(identity_row, range(2, model.state)), row], metadata)


def estimate_effect(model: Model, with_table: Readout) -> Effect:
    statistics = model.gaussian_head().statistics
    drawn = Drawn.of(statistics, model.group_sizes)
    *old, new = drawn.widths

    def estimate(readout: Readout) -> Estimate:
        outcomes = Outcomes.of(*drawn.scores(readout))
        on_old, on_new = outcomes.by_group([sum(old), new])
        return Estimate(on_old or 0.0, on_new or 0.0, outcomes.accuracy())

    return Effect(*map(estimate, (model.head.readout, with_table, statistics.discriminant())))


def unlike_references(model: Model, table: Table) -> list[str]:
    """How the model differs from the runs that `table` was fitted on, as far as it records."""
    theirs = dict(table.metadata)
    if "group_sizes" in theirs:
        theirs["group_sizes"] = theirs["group_sizes"][: len(model.group_sizes)]
    return [
        f"{key.replace('_', ' ')} {ours}, not {theirs[key]}"
        for key, ours in _traits(model).items()
        if theirs.get(key, ours) != ours
    ]


def _traits(model: Model) -> dict[str, object]:
    return {
        "method": model.method,
        "recipe": model.recipe,
        "backbone": model.backbone.name,
        "group_sizes": model.group_sizes,
    }
