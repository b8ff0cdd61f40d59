"""Backbones by name: three that start from scratch, and any pretrained model of timm's."""

from typing import Any

from torch import nn

from adbic_models.small import SmallNet
from adbic_runtime.errors import AdbicError
from adbic_runtime.preprocessing import Preprocessing

FROM_SCRATCH = {
    "small": Preprocessing(32, 32),
    "resnet18-32": Preprocessing(32, 32),
    "resnet18-224": Preprocessing(224, 256),
}


def build_backbone(
    name: str, signed: bool = False, pretrained: bool = False
) -> tuple[nn.Module, int]:
    """A module from normalised images to features, and their number.

    `signed` drops a from-scratch ResNet's last ReLU, as a cosine head wants.
    """
    if name == "small":
        return SmallNet(), SmallNet.num_features
    if name not in FROM_SCRATCH:
        model = timm_model(name, pretrained, num_classes=0)
        return model, model.head_hidden_size
    model = timm_model("resnet18.a1_in1k", pretrained=False, num_classes=0)
    if name == "resnet18-32":
        model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    if signed:
        model.layer4[-1].act2 = nn.Identity()
    return model, model.num_features


def preprocessing_of(name: str) -> Preprocessing:
    if name in FROM_SCRATCH:
        return FROM_SCRATCH[name]
    config = _timm_config(name)
    size = config.input_size[-1]
    resize = int(size / min(config.crop_pct, 1))
    return Preprocessing(size, resize, config.interpolation, tuple(config.mean), tuple(config.std))


def timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    import timm

    _timm_config(name)
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # The hub's client raises many kinds.
        if not pretrained:
            raise
        cause = str(error).strip().partition("\n")[0]
        raise AdbicError(
            f"{name}: cannot download its weights from huggingface.co: {cause}"
        ) from error


def _timm_config(name: str) -> Any:
    import timm

    # Only registered names: a checkpoint must not be able to point timm at a hub or a path.
    if name not in timm.list_pretrained():
        raise AdbicError(
            f"unknown backbone {name}: use {', '.join(FROM_SCRATCH)}, "
            "or a timm name with its tag, such as resnet18.a1_in1k"
        )
    return timm.models.get_pretrained_cfg(name)
