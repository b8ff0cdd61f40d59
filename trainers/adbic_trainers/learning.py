"""Learning one state: from the last checkpoint and the new images to the next checkpoint."""

import copy

import numpy as np
import torch

from adbic_models import drift
from adbic_models.backbones import preprocessing_of
from adbic_models.checkpoint import Checkpoint
from adbic_models.network import Network
from adbic_trainers.data import Images
from adbic_trainers.loop import device, features_of, keep_freed_memory, optimise
from adbic_trainers.methods import method_class
from adbic_trainers.methods.base import State
from adbic_trainers.recipes import RECIPES
from adbic_trainers.settings import Settings


def learn_state(
    previous: Checkpoint | None, new_classes: list[str], images: Images, settings: Settings
) -> Checkpoint:
    """`images` are labelled by column. The result depends on the arguments alone."""
    groups = [*(previous.groups if previous else []), new_classes]
    rng = np.random.default_rng([settings.seed, len(groups)])
    torch.manual_seed(int(rng.integers(2**63)))
    torch.backends.cudnn.deterministic = True
    keep_freed_memory()
    kind = method_class(settings.method)
    if kind.needs_old_images:
        previous = None

    if previous:
        network = copy.deepcopy(previous.network)
    else:
        preprocessing = preprocessing_of(settings.backbone)
        network = Network(settings.backbone, kind.head, preprocessing, pretrained=True)
    for group in groups[len(network.head.weights) :]:
        network.head.grow(len(group))
    network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    teacher = previous.network.to(device()).eval() if previous else None
    before = features_of(teacher, images) if teacher else None
    notes = dict(previous.notes) if previous else {}
    method = kind(State(network, teacher, [len(group) for group in groups], notes))
    if before is not None:
        method.before_state(before, images.labels)
    schedule = RECIPES[settings.recipe].schedule(kind.training, previous is None, settings.epochs)
    optimise(network, method.loss, images, schedule, settings, rng)
    after = features_of(network, images)
    method.after_state(after, images.labels)

    statistics = drift.measure(after, images.labels)
    if previous and previous.statistics and before is not None:
        statistics = drift.merge(drift.carry(previous.statistics, before, after), statistics)
    return Checkpoint(
        network,
        groups,
        settings.method,
        method.readout(),
        statistics if not previous or previous.statistics else None,
        settings.recipe,
        settings.flip,
        notes,
    )
