"""The anchors of adbic 0.2's checkpoints: how strongly 256 kinds of patch occur in nine cells.

Their statistics are tied to these features, so such a checkpoint keeps them as it goes on learning.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SIDE = 32
PATCH = 3
PATCH_VALUES = 3 * PATCH**2
CENTRES = 256
CELLS = 9
LOW_CONTRAST = 0.3
THRESHOLD = 1.2


class PatchCounts(nn.Module):
    """A second view, of mirrored centres and cells, makes an image and its mirror look alike."""

    num_features = CENTRES * CELLS

    whitening: Tensor
    patch_mean: Tensor
    centres: Tensor  # views x patch values x centres
    cells: Tensor  # views x cells x places
    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.shrink = max(1, size // SIDE)
        for name, shape in {
            "whitening": (PATCH_VALUES, PATCH_VALUES),
            "patch_mean": (PATCH_VALUES,),
            "centres": (2, PATCH_VALUES, CENTRES),
            "cells": (2, CELLS, (size // self.shrink - PATCH + 1) ** 2),
            "mean": (self.num_features,),
            "scale": (),
        }.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, images: Tensor) -> Tensor:
        """Normalised N x 3 x H x W to N x features, about zero and about unit length."""
        images = F.avg_pool2d(images, self.shrink) if self.shrink > 1 else images
        filters = self.whitening.view(PATCH_VALUES, 3, PATCH, PATCH)
        white = F.conv2d(images, filters, -self.whitening @ self.patch_mean)
        white = white / (white.square().mean(1, keepdim=True) + LOW_CONTRAST).sqrt()
        patches = white.flatten(2).transpose(1, 2)
        # A few images' matches fit the processor's cache; a graph must not depend on their number.
        whole = torch.onnx.is_in_onnx_export() or not images.is_cpu
        parts = [patches] if whole else patches.split(2)
        counts = torch.cat([self._pooled(part, 0) + self._pooled(part, 1) for part in parts])
        return ((counts.flatten(1) + 1e-4).sqrt() - self.mean) * self.scale

    def _pooled(self, patches: Tensor, view: int) -> Tensor:
        """The mean of relu(match - threshold). Subtracting last saves a pass over the matches."""
        matches = (patches @ self.centres[view]).clamp_(min=THRESHOLD)
        return (self.cells[view] @ matches - THRESHOLD).relu()
