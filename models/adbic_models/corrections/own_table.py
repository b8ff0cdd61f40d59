"""Fitting and judging tables on what a model itself remembers."""

from dataclasses import dataclass

import numpy as np

from adbic_models.corrections.fitting import fit_on_memory, fit_row
from adbic_models.corrections.objectives import identity_row
from adbic_models.heads.statistics import Statistics
from adbic_models.model import Model
from adbic_models.readout import Readout
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import Outcomes
from adbic_runtime.table import Table, check_correctable

MOST_DRAWS = 20_000
MOST_SCORES = 4_000_000
COLUMNS = 400
LEAST_RIVALS = 3


@dataclass(frozen=True)
class Drawn:
    """Stand-ins for held-out images.

    A table keeps the order within a group, so only a group's highest scores can win. With many
    classes the rest are dropped, and each group keeps `widths` columns.
    """

    features: Array
    classes: Array
    group_sizes: list[int]
    widths: list[int]

    @classmethod
    def of(cls, statistics: Statistics, group_sizes: list[int]) -> "Drawn":
        classes, groups = sum(group_sizes), len(group_sizes)
        most = classes if classes <= COLUMNS else max(LEAST_RIVALS, COLUMNS // groups)
        widths = [min(size, most) for size in group_sizes]
        draws = min(MOST_DRAWS, max(MOST_SCORES // sum(widths), 2 * groups))
        spaced = np.linspace(0, classes - 1, min(draws, classes)).astype(int)
        chosen = np.union1d(spaced, np.cumsum(group_sizes) - 1)  # No group is left out.
        features, labels = statistics.select(chosen).draw(int(np.clip(draws // classes, 1, 500)))
        return cls(features, chosen[labels], group_sizes, widths)

    def scores(self, readout: Readout) -> tuple[Array, Array]:
        """Draws x sum(widths) scores, and the column of each draw's own class."""
        if self.widths == self.group_sizes:
            return readout(self.features), self.classes
        step = max(1, MOST_SCORES // sum(self.group_sizes))
        parts = [
            self._highest(readout(self.features[at : at + step]), self.classes[at : at + step])
            for at in range(0, len(self.classes), step)
        ]
        scores, labels = map(np.concatenate, zip(*parts, strict=True))
        return scores, labels

    def _highest(self, scores: Array, classes: Array) -> tuple[Array, Array]:
        rows = np.arange(len(scores))
        own = scores[rows, classes]
        scores[rows, classes] = np.inf  # so that it is kept, and can be found again
        by_group = np.split(scores, np.cumsum(self.group_sizes)[:-1], 1)
        kept = np.hstack(
            [np.partition(each, -k)[:, -k:] for each, k in zip(by_group, self.widths, strict=True)]
        )
        labels = kept.argmax(1)
        kept[rows, labels] = own
        return kept, labels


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
