"""Last layers that grow by one group of classes at each state."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adbic_models.readout import Readout
from adbic_runtime.files import Array


def as_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()


class LinearLayer(nn.Module):
    """scores = W f + b"""

    normalize = False

    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features
        self.weights = nn.ParameterList()
        self.biases = nn.ParameterList()

    def grow(self, classes: int, trained: bool = True) -> None:
        """Add a group. Its weights start at random if it is to be `trained`, else at zero."""
        weight = nn.Parameter(torch.zeros(classes, self.features))
        self.weights.append(nn.Linear(self.features, classes, False).weight if trained else weight)
        self.biases.append(nn.Parameter(torch.zeros(classes), requires_grad=not self.normalize))

    def keep(self, masks: list[Array]) -> None:
        """Keep the classes in each group's mask, and drop a group that has none."""
        self.weights, self.biases = (
            nn.ParameterList(
                nn.Parameter(part.data[torch.from_numpy(mask)], part.requires_grad)
                for part, mask in zip(parts, masks, strict=True)
                if mask.any()
            )
            for parts in (self.weights, self.biases)
        )

    def weight(self) -> Tensor:
        return torch.cat(list(self.weights))

    def bias(self) -> Tensor:
        return torch.cat(list(self.biases))

    def forward(self, features: Tensor) -> Tensor:
        features = F.normalize(features) if self.normalize else features
        return F.linear(features, self.weight(), self.bias())

    def readout(self) -> Readout:
        return Readout(as_array(self.weight()), as_array(self.bias()), self.normalize)


class CosineLayer(LinearLayer):
    """scores = sigma * cos(W, f), with sigma learned. The biases stay zero."""

    normalize = True

    def __init__(self, features: int) -> None:
        super().__init__(features)
        self.sigma = nn.Parameter(torch.tensor(5.0))

    def weight(self) -> Tensor:
        return self.sigma * F.normalize(super().weight())


LAST_LAYERS = {"linear": LinearLayer, "cosine": CosineLayer}
