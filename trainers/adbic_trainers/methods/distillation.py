"""The distillation loss that several methods share."""

from torch import Tensor
from torch.nn import functional as F

SOFTENING = 2.0


def softened_loss(scores: Tensor, old_scores: Tensor) -> Tensor:
    """Defence Eq. 1: cross-entropy between softened softmaxes, over the old classes."""
    aim = (old_scores.detach().float() / SOFTENING).softmax(1)
    return F.cross_entropy(scores[:, : aim.shape[1]].float() / SOFTENING, aim)
