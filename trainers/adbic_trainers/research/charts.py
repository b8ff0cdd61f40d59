"""The report's charts. Runs go by number and method in them; users' names stay in the HTML."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from adbic_models.corrections.scores import outcomes_by_state
from adbic_models.readout import unit_length
from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import group_of
from adbic_runtime.table import Table
from adbic_trainers.research import measures
from adbic_trainers.research.measures import Subject

MOST_WRITTEN_CELLS = 12  # along a heat map's side
TSNE_POINTS = 600
SHADES = colormaps["viridis"]
NOT_PLAIN = re.compile(r"[^a-zA-Z0-9+ -]")  # Anything else could be read as mathematics.
ACCURACY = "top-1, %"


def _pair(titles: Sequence[str], x: str, y: str, same_scale: bool = True) -> tuple[Figure, Any]:
    """Two panels, side by side. Margins are fixed, as fitting them doubles the time to draw."""
    figure = Figure((10, 3.6))
    figure.subplots_adjust(left=0.07, right=0.94, bottom=0.14, top=0.91, wspace=0.16)
    panels = figure.subplots(1, 2, sharex=True, sharey=same_scale)
    for panel, title in zip(panels, titles, strict=True):
        panel.set(title=title, xlabel=x)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(y)
    return figure, panels


def _shade_key(figure: Figure, panels: Any, label: str, last: int) -> None:
    shown = panels[0].scatter([], [], c=[], cmap=SHADES, vmin=1, vmax=max(2, last))
    figure.colorbar(
        shown, ax=panels, label=label, pad=0.02, fraction=0.03, ticks=MaxNLocator(integer=True)
    )


def _shade(index: int, count: int) -> Any:
    return SHADES(index / max(1, count - 1))


def accuracy_by_state(runs: Sequence[Subject], joints: Sequence[Subject]) -> Figure:
    """Against classes and not states, so that runs of different lengths line up."""
    figure, panels = _pair(["raw", "corrected"], "classes learned", ACCURACY)
    for panel, key in zip(panels, ("raw", "corrected"), strict=True):
        for number, run in enumerate([*runs, *joints], 1):
            scores = getattr(run, key if number <= len(runs) else "raw")
            heights = [each.accuracy() for each in outcomes_by_state(scores)]
            style = {
                "label": f"{number}: {NOT_PLAIN.sub('?', run.method)[:20]}",
                "marker": "os^Dv"[number // 10 % 5],
                "markersize": 4,
            }
            if number > len(runs):
                style |= {"label": "Joint", "color": "black", "linestyle": "--"}
                if scores.states == 1:
                    panel.axhline(heights[0], color="black", linestyle="--", linewidth=1)
            panel.plot(np.cumsum(scores.group_sizes), heights, **style)
        panel.set_ylim(0, 101)
        panel.grid(alpha=0.3)
    panels[1].legend(ncols=1 + len(runs) // 5, fontsize="small")
    return figure


def _heat_maps(maps: dict[str, Array], x: str, y: str, label: str) -> Figure:
    figure, panels = _pair(list(maps), x, y)
    for panel, values in zip(panels, maps.values(), strict=True):
        end = len(values) + 0.5
        shown = panel.imshow(
            values, "Blues", vmin=0, vmax=100, aspect="auto", extent=(0.5, end, end, 0.5)
        )
        panel.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for (row, column), value in np.ndenumerate(values):
            if len(values) <= MOST_WRITTEN_CELLS and np.isfinite(value):
                style = {"color": "white" if value > 55 else "black", "fontsize": 8}
                panel.text(column + 1, row + 1, f"{value:.0f}", ha="center", va="center", **style)
    figure.colorbar(shown, ax=panels, label=label, pad=0.02, fraction=0.03)
    return figure


def accuracy_by_group(run: Subject) -> Figure:
    maps = {name: measures.accuracy_by_group(scores) for name, scores in run.both.items()}
    return _heat_maps(maps, "group", "state", ACCURACY)


def group_confusion(run: Subject) -> Figure:
    maps = {name: measures.group_confusion(scores) for name, scores in run.both.items()}
    return _heat_maps(maps, "answered group", "true group", "% of the true group")


def mean_scores(run: Subject) -> Figure:
    figure, panels = _pair(list(run.both), "state", "mean score", same_scale=False)
    for panel, scores in zip(panels, run.both.values(), strict=True):
        means = measures.old_and_new_scores(scores)
        panel.plot(np.arange(len(means)) + 2, means, "o-", label=["old classes", "new classes"])
    panels[0].legend()
    return figure


def alpha_and_beta(table: Table, references: Sequence[Table]) -> Figure:
    figure, panels = _pair(["alpha", "beta"], "group", "", same_scale=False)
    for column, panel in enumerate(panels):
        for state in range(2, table.states + 1):
            groups, colour = range(1, state + 1), _shade(state - 1, table.states)
            panel.plot(groups, table.row(state)[:, column], ".-", color=colour)
            if len(references) > 1:
                spread = np.array([each.row(state)[:, column] for each in references])
                panel.fill_between(groups, spread.min(0), spread.max(0), color=colour, alpha=0.15)
    _shade_key(figure, panels, "state", table.states)
    return figure


def _by_group(figure: Figure, panels: Any, tables: Sequence[Array]) -> None:
    for panel, values in zip(panels, tables, strict=True):
        for group, line in enumerate(values.T):
            panel.plot(np.arange(len(line)) + 1, line, ".-", color=_shade(group, len(line)))
    _shade_key(figure, panels, "group", len(tables[0]))


def maximum_task_accuracy(run: Subject) -> Figure:
    figure, panels = _pair(list(run.both), "state", ACCURACY)
    _by_group(figure, panels, list(map(measures.maximum_task_accuracy, run.both.values())))
    panels[0].set_ylim(0, 101)
    return figure


def feature_drift(run: Subject) -> Figure:
    titles = ["features", "features of unit length, as realign reads them"]
    figure, panels = _pair(titles, "state", "distance moved", same_scale=False)
    unit = ((unit_length(features), labels) for features, labels in run.held_out)
    drifts = [measures.feature_drift(each, run.raw.group_sizes) for each in (run.held_out, unit)]
    _by_group(figure, panels, drifts)
    return figure


def weight_norms(run: Subject) -> Figure:
    figure, panels = _pair(list(run.both), "class, in the order learned", "norm", same_scale=False)
    groups = group_of(run.raw.group_sizes)
    for panel, norms in zip(panels, run.weight_norms, strict=True):
        panel.scatter(np.arange(len(norms)) + 1, norms, 12, groups, cmap=SHADES)
        panel.set_ylim(0, 1.1 * norms.max())
    _shade_key(figure, panels, "group", run.raw.states)
    return figure


def embedding(run: Subject) -> Figure:
    (features, labels), rng = run.held_out[-1], np.random.default_rng(0)
    chosen = rng.permutation(len(labels))[:TSNE_POINTS]
    features = unit_length(features[chosen])
    features = features + rng.normal(0, 1e-6, features.shape)  # t-SNE fails if all are the same.
    reduced = PCA(min(30, *features.shape), random_state=0).fit_transform(features)
    tsne = TSNE(perplexity=min(30, len(chosen) / 3), max_iter=400, angle=0.8, random_state=0)
    points = tsne.fit_transform(reduced)
    figure, panels = _pair(list(run.both), "", "")
    groups, labels = group_of(run.raw.group_sizes), labels[chosen]
    for panel, scores in zip(panels, run.both.values(), strict=True):
        right = scores.scores[-1][chosen].argmax(1) == labels
        panel.scatter(*points[~right].T, 10, "#c4c9d0", marker="x", linewidths=0.7)
        limits = {"vmin": 0, "vmax": max(1, scores.states - 1)}
        panel.scatter(*points[right].T, 14, groups[labels[right]], cmap=SHADES, **limits)
        panel.set(xticks=[], yticks=[])
    _shade_key(figure, panels, "group", run.raw.states)
    return figure


def reliability(run: Subject) -> Figure:
    figure, panels = _pair(list(run.both), "confidence, %", ACCURACY)
    for panel, scores in zip(panels, run.both.values(), strict=True):
        last = outcomes_by_state(scores)[-1]
        confidence, accuracy, share = last.reliability()
        panel.plot([0, 100], [0, 100], ":", color="grey")
        panel.set_xticks(range(0, 101, 20))
        panel.plot(confidence, accuracy, linewidth=1)
        panel.scatter(confidence, accuracy, 8 + 500 * share)
        panel.text(2, 95, f"calibration error {last.calibration_error():.1f}")
    return figure
