"""Each tool's state dict, split into a backbone under our names and a last layer."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from adbic_models.backbones.weights import Weights


@dataclass(frozen=True)
class Parts:
    backbone: Weights
    weight: Tensor
    bias: Tensor | None
    sigma: Tensor | None = None  # set for a cosine head
    group_sizes: list[int] | None = None


def _renamed(weights: Weights, *rules: tuple[str, str]) -> Weights:
    for pattern, replacement in rules:
        weights = {re.sub(pattern, replacement, key): each for key, each in weights.items()}
    return weights


def _facil(weights: Weights) -> Parts:
    heads = range(sum(bool(re.fullmatch(r"heads\.\d+\.weight", key)) for key in weights))
    rows = [weights.pop(f"heads.{head}.weight") for head in heads]
    if "heads.0.sigma" in weights:  # One sigma, stored under every head.
        bias, sigma = None, [weights.pop(f"heads.{head}.sigma") for head in heads][-1]
    else:
        bias, sigma = torch.cat([weights.pop(f"heads.{head}.bias") for head in heads]), None
    backbone = _renamed(weights, (r"^model\.", ""))
    return Parts(backbone, torch.cat(rows), bias, sigma, [len(each) for each in rows])


def _pycil(weights: Weights) -> Parts:
    names = ["fc.weight"] if "fc.weight" in weights else ["fc.fc1.weight", "fc.fc2.weight"]
    weight = torch.cat([weights.pop(name) for name in names])
    bias, sigma = weights.pop("fc.bias", None), weights.pop("fc.sigma", None)
    backbone = _renamed(
        {key: each for key, each in weights.items() if not key.startswith("convnet.fc.")},
        (r"^convnet\.", ""),
        (r"^(conv_1_3x3|conv1\.0)\.", "conv1."),
        (r"^(bn_1|conv1\.1)\.", "bn1."),
        (r"^stage_", "layer"),
        (r"(conv|bn)_a\.", r"\g<1>1."),
        (r"(conv|bn)_b\.", r"\g<1>2."),
        (r"downsample\.conv", "downsample.0"),
        (r"downsample\.bn", "downsample.1"),
    )
    return Parts(backbone, weight, bias, sigma)


def _plain(weights: Weights) -> Parts:
    """The last layer goes by one of the usual names; of several, it is the last in number."""
    layers = [k.removesuffix("weight") for k, each in weights.items() if each.ndim == 2]
    heads = [name for name in layers if re.match(r"(fc|heads?|classifier|linear)\.", name)]
    last = max(heads, key=lambda name: [int(each) for each in re.findall(r"\d+", name)])
    weight, bias = weights.pop(f"{last}weight"), weights.pop(f"{last}bias", None)
    return Parts({k: each for k, each in weights.items() if "active_units" not in k}, weight, bias)


def _avalanche(weights: Weights) -> Parts:
    return _plain(_renamed(weights, (r"\.shortcut\.", ".downsample.")))


def _mammoth(weights: Weights) -> Parts:
    network = {key: each for key, each in weights.items() if key.startswith("net.")} or weights
    return _avalanche(_renamed(network, (r"^net\.", "")))


LAYOUTS: dict[str, Callable[[Weights], Parts]] = {
    "facil": _facil,
    "pycil": _pycil,
    "avalanche": _avalanche,
    "mammoth": _mammoth,
    "timm": _plain,
    "torchvision": _plain,
}
