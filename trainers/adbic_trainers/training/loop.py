"""The one training loop."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from adbic_models.backbones.hardware import uses_bf16
from adbic_models.backbones.network import Network
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array
from adbic_runtime.terminal import progress
from adbic_trainers.dataset import Images
from adbic_trainers.settings import Settings
from adbic_trainers.training.recipes import LearningRate, Schedule

MAX_GRADIENT_NORM = 5.0


def optimise(
    network: Network,
    loss_of: Callable[[Tensor, Tensor], Tensor],
    images: Images,
    schedule: Schedule,
    settings: Settings,
    rng: np.random.Generator,
) -> None:
    """Lower `loss_of(pixels, labels)` over augmented batches of `images`."""
    batches = math.ceil(len(images) / schedule.batch_size)
    epochs = max(schedule.epochs, math.ceil(schedule.least_steps / batches))
    optimiser = _optimiser(network, schedule)
    rate = LearningRate(schedule, epochs * batches)
    where = network.mean.device
    bf16 = uses_bf16(settings.precision, where)
    network.train()
    for layer in network.modules():
        # A frozen layer must keep its running statistics too.
        frozen = (own := list(layer.parameters())) and not any(each.requires_grad for each in own)
        if frozen or (schedule.keeps_norms and hasattr(layer, "running_mean")):
            layer.eval()
    with progress(total=epochs * len(images), desc="learning", unit=" images") as bar:
        for _ in range(epochs):
            total = torch.zeros((), device=where)
            # Even batches: a last one of two or three images would upset batch normalisation.
            for indices in np.array_split(rng.permutation(len(images)), batches):
                pixels = torch.from_numpy(augment(images.pixels(indices), rng, settings.flip)).to(
                    where
                )
                with torch.autocast(where.type, torch.bfloat16, enabled=bf16):
                    loss = loss_of(pixels, torch.from_numpy(images.labels[indices]).to(where))
                optimiser.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
                now = rate.step()
                for group in optimiser.param_groups:
                    group["lr"] = now * group["factor"]
                optimiser.step()
                total += loss.detach()
                bar.update(len(indices))
            mean_loss = total.item() / batches
            if not math.isfinite(mean_loss):
                raise AdbicError("training diverged: the loss is no longer finite")
            rate.end_epoch(mean_loss)
            bar.set_postfix(loss=f"{mean_loss:.3f}")
    network.eval()


def _optimiser(network: Network, schedule: Schedule) -> torch.optim.Optimizer:
    # A pretrained transformer forgets its features at a rate that suits a convolutional network.
    gentle = 0.1 if hasattr(network.backbone, "pos_embed") else 1.0
    groups = [
        {"params": network.backbone.parameters(), "factor": gentle},
        {"params": network.head.parameters(), "factor": schedule.head_rate_factor},
    ]
    decay = schedule.weight_decay
    if schedule.adam:
        return torch.optim.AdamW(groups, weight_decay=decay)
    return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=decay, fused=True)


def augment(pixels: Array, rng: np.random.Generator, flip: bool) -> Array:
    """Shift each image by up to an eighth of its side, over black, and mirror half of them."""
    count, size = pixels.shape[:2]
    pad = size // 8
    padded = np.pad(pixels, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size, 3), (1, 2, 3))
    top, left = rng.integers(2 * pad + 1, size=(2, count))
    shifted: Array = windows[np.arange(count), top, left, 0]
    if flip:
        mirrored = rng.random(count) < 0.5
        shifted[mirrored] = shifted[mirrored, :, ::-1]
    return shifted
