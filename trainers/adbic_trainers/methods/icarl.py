"""iCaRL (Rebuffi et al., 2017): distillation (Eq. 1), a memory, and nearest means (Eq. 3)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from adbic_trainers.methods.base import Method, softened_loss


class Icarl(Method):
    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        scores = self.state.network.scores(pixels)
        loss = F.cross_entropy(scores, labels)
        if self.state.teacher is None:
            return loss
        with torch.no_grad():
            old_scores = self.state.teacher.scores(pixels)
        return loss + softened_loss(scores, old_scores)
