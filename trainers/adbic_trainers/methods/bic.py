"""BiC (Wu et al., 2019): distillation, then a scale and a shift for the new classes (Eq. 4)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from adbic_models.corrections.fitting import fit_on_memory
from adbic_models.corrections.objectives import identity_row
from adbic_models.readout import Readout
from adbic_runtime.files import Array
from adbic_trainers.dataset import Images
from adbic_trainers.methods.base import Method, softened_loss

VALIDATION_SHARE = 0.1  # of an old class's exemplars; new classes give as many images


class Bic(Method):
    def validation(self, labels: Array) -> Array:
        """A mask of the images that fit the scale and the shift. It depends on `labels` alone."""
        counts, chosen = np.bincount(labels), np.zeros(len(labels), bool)
        if self.state.teacher:
            each = max(1, int(VALIDATION_SHARE * counts[: self.state.old_classes].mean()))
            rng = np.random.default_rng(len(counts))
            for label in range(len(counts)):
                chosen[rng.permutation(np.flatnonzero(labels == label))[:each]] = True
        return chosen

    def for_training(self, images: Images) -> Images:
        validation = self.validation(images.labels)
        # A class too small to split serves both ends.
        too_small = np.bincount(images.labels, ~validation) == 0
        return images.where(~validation | too_small[images.labels])

    def loss(self, pixels: Tensor, labels: Tensor) -> Tensor:
        """lambda * distillation + (1 - lambda) * cross-entropy, with lambda = old / all"""
        state = self.state
        scores = state.network.scores(pixels)
        loss = F.cross_entropy(scores, labels)
        if state.teacher is None:
            return loss
        with torch.no_grad():
            alpha, beta = torch.as_tensor(state.class_notes["bic"].T, device=pixels.device)
            corrected = state.teacher.scores(pixels) * alpha + beta
        share = state.old_classes / sum(state.group_sizes)
        return share * softened_loss(scores, corrected) + (1 - share) * loss

    def after_state(self, features: Array, labels: Array) -> None:
        state, row = self.state, identity_row(1)
        if state.teacher:
            validation = self.validation(labels)
            scores = state.network.head.readout()(features[validation])
            row = fit_on_memory(scores, labels[validation], state.group_sizes, "bic")
        state.note_classes("bic", np.repeat(row, state.group_sizes, 0))

    def last_layer(self) -> Readout:
        return super().last_layer().scaled(*self.state.class_notes["bic"].T)
