"""A method of your own: adbic run DATASET --states 5 --method own_method.py --out runs/steady"""

import torch
from torch import Tensor
from torch.nn import functional as F

from adbic import Method, register_method


@register_method("steady", paper="an example")
class Steady(Method):
    """Cross-entropy, and a pull toward the last state's features."""

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        network, teacher = self.state.network, self.state.teacher
        features = network(pixels)
        loss = F.cross_entropy(network.head(features), labels)
        if teacher is None:
            return loss
        with torch.no_grad():
            old_features = teacher(pixels)
        return loss + F.mse_loss(features, old_features)
