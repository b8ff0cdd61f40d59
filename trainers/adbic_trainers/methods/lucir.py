"""LUCIR (Hou et al., 2019). Its margin loss acts on the memory, if there is one (thesis 3.2)."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from adbic_models.heads.statistics import measure
from adbic_runtime.files import Array
from adbic_trainers.methods.base import Method

LAMBDA_BASE = 5.0
MARGIN = 0.5
HARD_NEGATIVES = 2


def less_forget(features: Tensor, old_features: Tensor, old: int, new: int) -> Tensor:
    """5 * sqrt(old classes / new classes) * (1 - cos(features, old features))"""
    distance = 1 - F.cosine_similarity(features.float(), old_features.float())
    return LAMBDA_BASE * math.sqrt(old / new) * distance.mean()


def margin_loss(cosines: Tensor, labels: Tensor, old: int) -> Tensor:
    """An old class's image should beat its two nearest new classes by a margin."""
    cosines, labels = cosines[labels < old], labels[labels < old]
    new = cosines[:, old:]
    hardest = new.topk(min(HARD_NEGATIVES, new.shape[1])).values
    shortfall = F.relu(MARGIN - cosines.gather(1, labels[:, None]) + hardest)
    return shortfall.sum() / max(1, shortfall.numel())


class Lucir(Method):
    def before_state(self, features: Array, labels: Array) -> None:
        """Freeze the old classes' weights, and point each new one at its mean feature."""
        *old, new = self.state.network.head.weights
        for weight in old:
            weight.requires_grad_(False)
        directions = F.normalize(torch.from_numpy(measure(features, labels).means))[-len(new) :]
        new.data.copy_(directions * torch.cat(old).norm(dim=1).mean().item())

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        state = self.state
        features = state.network(pixels)
        loss = F.cross_entropy(state.network.head(features), labels)
        if state.teacher is None:
            return loss
        with torch.no_grad():
            old_features = state.teacher(pixels)
        if state.memory:
            directions = F.normalize(torch.cat(list(state.network.head.weights)))
            cosines = F.linear(F.normalize(features), directions).float()
            loss = loss + margin_loss(cosines, labels, state.old_classes)
        return loss + less_forget(features, old_features, state.old_classes, state.group_sizes[-1])
