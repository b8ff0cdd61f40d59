"""For people with their own training loop. examples/own_loop.py shows it in use."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from torch import nn

from adbic_export.exporter import export_model
from adbic_models.backbones.network import Network, as_array
from adbic_models.backbones.pytorch import TorchBackbone
from adbic_models.corrections.scores import Scores
from adbic_models.heads.drift_compensation import track
from adbic_models.heads.gaussian import TrainedHead
from adbic_models.heads.statistics import Statistics
from adbic_models.model import Model
from adbic_models.readout import Readout
from adbic_runtime.errors import AdbicError, StrPath
from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_runtime.table import Table

__all__ = ["Preprocessing", "Scores", "Statistics", "export_module", "track"]


def export_module(
    backbone: nn.Module,
    head: nn.Linear,
    groups: Sequence[Sequence[str]],
    preprocessing: Preprocessing,
    out: StrPath,
    *,
    statistics: Statistics | None = None,
    params: Table | StrPath | None = None,
) -> None:
    """Write head(backbone(x)) as adbic-export would: with `params`, else realigned if possible.

    `backbone` takes normalised N x 3 x H x W floats. `groups` names the classes of each state;
    rows of `head` past them are left out.
    """
    classes = sum(map(len, groups))
    if classes > head.out_features or (statistics and len(statistics.counts) != classes):
        raise AdbicError(f"the groups name {classes} classes, unlike the head or the statistics")
    body = copy.deepcopy(backbone).float(), head.in_features
    network = Network("custom", "linear", preprocessing, body=body)
    weight = as_array(head.weight.float())[:classes]
    bias = weight[:, 0] * 0 if head.bias is None else as_array(head.bias.float())[:classes]
    layer, names = Readout(weight, bias), [*map(list, groups)]
    model = Model.imported(TorchBackbone(network), layer, names)
    if statistics:
        unrecorded = dict(zip(model.class_names, statistics.counts.tolist(), strict=True))
        own = TrainedHead(statistics, "uncorrected", layer=layer)
        model = replace(model, head=own, ledger=replace(model.ledger, unrecorded=unrecorded))
    export_model(model, out, out, given_table=Table.given(params), importing=True)
