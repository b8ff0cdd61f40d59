"""Other tools' checkpoints as adbic models, and the thesis authors' tables as tables."""

from pathlib import Path

import numpy as np
import torch

from adbic_models.backbones.architectures import AUXILIARY, FROM_SCRATCH
from adbic_models.backbones.last_layers import as_array
from adbic_models.backbones.network import Network
from adbic_models.backbones.pytorch import TorchBackbone
from adbic_models.backbones.weights import Weights, read_weights
from adbic_models.imported.conventions import Classes
from adbic_models.imported.layouts import LAYOUTS, Parts
from adbic_models.model import Model
from adbic_models.readout import Readout
from adbic_runtime.bias import BiasStatus
from adbic_runtime.errors import AdbicError, reading
from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_runtime.table import Table


def import_checkpoint(
    path: Path,
    tool: str,
    backbone: str,
    classes: Classes,
    preprocessing: Preprocessing,
    method: str | None,
    bias_status: BiasStatus,
) -> Model:
    with reading(path, f"a {tool} checkpoint"):
        parts = LAYOUTS[tool](read_weights(path))
        groups = classes.groups(parts.group_sizes)
        rows = _rows(tool, parts, classes.order[: sum(map(len, groups))])
        cosine = parts.sigma is not None
        # Which ReLU a tool drops under a cosine head depends on the backbone.
        if cosine and backbone != "resnet32":
            raise AdbicError("has a cosine head, which is imported only with --backbone resnet32")
        if backbone in FROM_SCRATCH and FROM_SCRATCH[backbone].size != preprocessing.size:
            raise AdbicError(f"{backbone} takes {FROM_SCRATCH[backbone].size}-pixel images")

        network = Network(backbone, "cosine" if cosine else "linear", preprocessing)
        _load_exactly(network, parts.backbone)
        weight = parts.weight[rows].float()
        bias = torch.zeros(len(rows)) if parts.bias is None else parts.bias[rows].float()
        if parts.sigma is not None:
            weight = parts.sigma.squeeze() * torch.nn.functional.normalize(weight)
    layer = Readout(as_array(weight), as_array(bias), normalize=cosine)
    return Model.imported(TorchBackbone(network.eval()), layer, groups, method, bias_status)


def _rows(tool: str, parts: Parts, learned: list[int]) -> list[int]:
    """Avalanche's rows are the data set's labels. It and Mammoth also have unlearned rows."""
    rows = learned if tool == "avalanche" else list(range(len(learned)))
    spare = len(parts.weight) - 1 - max(rows)
    if spare < 0 or (spare and tool not in ("avalanche", "mammoth")):
        raise AdbicError(f"its last layer has {len(parts.weight)} classes, not {max(rows) + 1}")
    return rows


def _load_exactly(network: Network, weights: Weights) -> None:
    wanted = {key: each.shape for key, each in network.backbone.state_dict().items()}
    found = {key: each.shape for key, each in weights.items()}
    differing = {key for key, _ in wanted.items() ^ found.items() if "num_batches" not in key}
    differing -= {key for key in found.keys() - wanted.keys() if AUXILIARY.search(key)}
    if differing:
        raise AdbicError(
            f"is not a {network.backbone_name}: {len(differing)} weights are missing, extra or "
            f"of another shape, such as {min(differing)}"
        )
    network.backbone.load_state_dict(weights)


def import_table(folder: Path) -> Table:
    """Read bic_model_0.ckpt, bic_model_1.ckpt, ...: a state dict for each state, from state 1."""
    states, rows = len(list(folder.glob("bic_model_*.ckpt"))), []
    if states < 2:
        raise AdbicError(f"{folder}: holds no bic_model_0.ckpt, bic_model_1.ckpt, ...")
    for state in range(2, states + 1):
        path = folder / f"bic_model_{state - 1}.ckpt"
        with reading(path, f"the adBiC layer of state {state}"):
            weights = read_weights(path)
            keys = [f"bias_layers.{k}.{name}" for k in range(state) for name in ("alpha", "beta")]
            rows.append(np.array([weights[key].item() for key in keys]))
    with reading(folder, "a table"):
        return Table.from_rows(rows)
