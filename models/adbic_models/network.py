"""A backbone with its normalisation before it and a growing head after it."""

import torch
from torch import Tensor, nn

from adbic_models.backbones import build_backbone
from adbic_models.heads import HEADS
from adbic_runtime.preprocessing import Preprocessing


class Network(nn.Module):
    """Calling it gives features; `head` turns them into scores."""

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        backbone: str,
        head: str,
        preprocessing: Preprocessing,
        pretrained: bool | str = False,
        body: tuple[nn.Module, int] | None = None,
    ) -> None:
        """`body` is a ready module and its number of features, in place of a named backbone."""
        super().__init__()
        self.backbone_name, self.head_name, self.preprocessing = backbone, head, preprocessing
        self.backbone, features = body or build_backbone(backbone, head == "cosine", pretrained)
        self.head = HEADS[head](features)
        # Tiled along a row of pixels: broadcasting over three channels is many times slower.
        rule = torch.tensor([preprocessing.mean, preprocessing.std])
        mean, std = 255 * rule.repeat(1, preprocessing.size)
        self.register_buffer("mean", mean.clone(), persistent=False)
        self.register_buffer("scale", 1 / std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        """uint8 N x H x W x 3 to N x features."""
        size = self.preprocessing.size
        rows = (images.reshape(-1, size, size * 3).float() - self.mean) * self.scale
        features: Tensor = self.backbone(rows.reshape(-1, size, size, 3).permute(0, 3, 1, 2))
        return features
