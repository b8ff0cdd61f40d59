"""Choosing a correction and applying it: for export, `eval`, the review and the report alike."""

from dataclasses import dataclass
from enum import StrEnum

from adbic_models.corrections.own_table import Effect, estimate_effect, own_table
from adbic_models.heads.gaussian import GaussianHead
from adbic_models.model import Model
from adbic_models.readout import Readout
from adbic_runtime.bias import BiasStatus
from adbic_runtime.errors import AdbicError
from adbic_runtime.table import Table

HARM = 0.5  # points of estimated accuracy


class Remedy(StrEnum):
    """The values are those of `--correction`, and of a model's metadata."""

    AUTO = "auto"
    NONE = "none"
    REALIGN = "realign"
    OWN_TABLE = "table"  # fitted on the model's own statistics or memory
    GIVEN_TABLE = "params"  # fitted elsewhere, on references
    UNLABELLED = "unlabelled"  # by `adbic correct`


@dataclass(frozen=True)
class Correction:
    remedy: Remedy
    readout: Readout  # the last layer, with the correction in it
    table: Table | None = None
    effect: Effect | None = None  # of the table, if the model has statistics to judge it by


def default_remedy(bias: BiasStatus, state: int) -> Remedy:
    """For a model with statistics. Realigning beats every method's own layer that has a bias."""
    return Remedy.REALIGN if state > 1 and bias != "none" else Remedy.NONE


def choose_correction(model: Model, asked: str = "auto", given: Table | None = None) -> Correction:
    """The last layer that `model` ships with, under the `given` table or the remedy `asked` for."""
    if asked not in set(Remedy) - {Remedy.GIVEN_TABLE, Remedy.UNLABELLED}:
        raise AdbicError(f"unknown correction {asked}: use auto, none, realign or table")
    remedy, head = Remedy(asked), model.head
    if given and remedy != Remedy.AUTO:
        raise AdbicError(f"--params is a correction itself; leave out --correction {asked}")
    if given:
        given.check_fits(model.method, head.bias_status, model.state)
        remedy = Remedy.GIVEN_TABLE
    elif remedy == Remedy.AUTO:
        can_realign = isinstance(head, GaussianHead)
        remedy = default_remedy(head.bias_status, model.state) if can_realign else Remedy.NONE
        if isinstance(head, GaussianHead) and head.inbox:
            remedy = Remedy.REALIGN

    if table := own_table(model) if remedy == Remedy.OWN_TABLE else given:
        readout = head.readout.folded(table, model.sizes_by_state)
        return Correction(remedy, readout, table, _check_table(model, table, readout))
    if remedy == Remedy.REALIGN:
        return Correction(remedy, model.gaussian_head().discriminant)
    return Correction(remedy, head.readout)


def _check_table(model: Model, table: Table, with_table: Readout) -> Effect | None:
    """Refuse a table that would do harm, as far as the model can tell."""
    if not isinstance(model.head, GaussianHead):
        table.check_network(model.backbone.name)
        return None
    if len(model.group_sizes) < 2:
        return None
    effect = estimate_effect(model, with_table)
    if effect.table.overall < effect.raw.overall - HARM:
        raise AdbicError(
            f"{table.name} would lower its estimated accuracy from {effect.raw.overall:.1f} to "
            f"{effect.table.overall:.1f}; export with no --params or --correction, "
            f"which gives {effect.realigned.overall:.1f}"
        )
    return effect


def describe_correction(model: Model, correction: Correction) -> str:
    if table := correction.table:
        if correction.remedy == Remedy.GIVEN_TABLE:
            return f"the table {table.name}"
        return f"table, fitted on {table.metadata['references'][0]}"
    if model.head.bias_status == "corrected":
        place = "in place of" if correction.remedy == Remedy.REALIGN else "but"
        return f"{correction.remedy} {place} {model.method}'s own"
    return correction.remedy
