"""Learning one state: from the last checkpoint and the new images to the next checkpoint."""

import copy
from dataclasses import replace

import numpy as np
import torch

from adbic_models import drift
from adbic_models.backbones import preprocessing_of
from adbic_models.calibration import calibrated
from adbic_models.checkpoint import Checkpoint
from adbic_models.network import Network
from adbic_runtime.files import Array
from adbic_runtime.statistics import Statistics
from adbic_trainers.data import Images
from adbic_trainers.loop import device, features_of, keep_freed_memory, optimise
from adbic_trainers.methods import method_class
from adbic_trainers.methods.base import Method, State
from adbic_trainers.recipes import RECIPES
from adbic_trainers.settings import Settings


def learn_state(
    previous: Checkpoint | None, new_classes: list[str], images: Images, settings: Settings
) -> Checkpoint:
    """`images` are labelled by column. The result depends on the arguments alone."""
    groups = [group for group in [*(previous.groups if previous else []), new_classes] if group]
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
        network = Network(settings.backbone, kind.head, preprocessing, settings.weights or True)
    for group in groups[len(network.head.weights) :]:
        network.head.grow(len(group))
    network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    notes = dict(previous.notes) if previous else {}
    statistics = previous.statistics if previous else None
    if kind.frozen:
        statistics = drift.absorb(statistics, features_of(network, images), images.labels)
        readout = statistics.discriminant()
    else:
        teacher = previous.network.to(device()).eval() if previous else None
        method = kind(State(network, teacher, [len(group) for group in groups], notes))
        statistics = _train(method, statistics, images, settings, rng)
        readout = method.readout()
    return Checkpoint(
        network, groups, settings.method, readout, statistics, settings.recipe, settings.flip, notes
    )


def with_held_out(checkpoint: Checkpoint, features: Array, labels: Array) -> Checkpoint:
    """Calibrate on images that learning has not seen, then count them in the statistics too."""
    assert checkpoint.statistics and checkpoint.method
    frozen = method_class(checkpoint.method).frozen
    statistics = calibrated(checkpoint.statistics, features, labels, frozen)
    statistics = drift.absorb(statistics, features, labels)
    readout = statistics.discriminant() if frozen else checkpoint.readout
    return replace(checkpoint, statistics=statistics, readout=readout)


def _train(
    method: Method,
    old: Statistics | None,
    images: Images,
    settings: Settings,
    rng: np.random.Generator,
) -> Statistics:
    """Train the method's network, and return the statistics in its new feature space."""
    network, teacher = method.state.network, method.state.teacher
    before = features_of(teacher, images) if teacher else None
    if before is not None:
        method.before_state(before, images.labels)
    schedule = RECIPES[settings.recipe].schedule(method.training, not teacher, settings.epochs)
    optimise(network, method.loss, images, schedule, settings, rng)
    after = features_of(network, images)
    method.after_state(after, images.labels)
    return drift.track(old, before, after, images.labels)
