"""Training a backbone for one state: a method's hooks, around the training loop."""

import copy
from dataclasses import replace
from typing import cast

import numpy as np
import torch

from adbic_models.backbones.architectures import preprocessing_of
from adbic_models.backbones.depths import members_of
from adbic_models.backbones.hardware import computing
from adbic_models.backbones.network import Network
from adbic_models.backbones.pytorch import TrainableBackbone
from adbic_models.heads.drift_compensation import compensate
from adbic_models.heads.gaussian import GaussianHead, TrainedHead
from adbic_models.heads.statistics import Statistics
from adbic_models.ledger import Ledger
from adbic_models.model import Model
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array
from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_trainers.dataset import Images
from adbic_trainers.methods.base import Method
from adbic_trainers.methods.state import State
from adbic_trainers.settings import Settings
from adbic_trainers.training.loop import optimise

LEAST_TO_SPLIT = 3
MOST_HELD_OUT = 20


def new_model(settings: Settings, rule: Preprocessing | None = None) -> Model:
    """With no classes yet."""
    method, name = settings.description, settings.backbone
    members = None if method.trains_first else members_of(name)
    with computing(settings.threads, "cpu"):
        torch.manual_seed(int(np.random.default_rng([settings.seed, 0]).integers(2**63)))
        how = name, method.head, rule or preprocessing_of(name), settings.weights or True
        network = Network(*how, anchors=method.anchors, members=members)
    own_weights = bool(settings.weights) and method.needs_old_images
    width = network.fixed_features + network.head.features
    head = GaussianHead(Statistics.empty(width, method.least_temperature))
    backbone = TrainableBackbone(network, settings.flip, own_weights=own_weights)
    return Model(backbone, head, Ledger(), settings.method, settings.recipe)


def train_backbone(
    model: Model,
    images: Images,
    new_classes: int,
    settings: Settings,
    moves_features: bool,
    hold_out: bool,
) -> tuple[Model, Array, Array | slice]:
    """The model with the old statistics carried along, the features, and the images to test on."""
    description, sizes = settings.description, [*model.group_sizes, new_classes]
    last = cast(TrainableBackbone, model.backbone)
    if description.needs_old_images and model.class_names:
        if last.own_weights and not settings.weights:
            raise AdbicError(
                f"{settings.method} starts again at every state; give the same --weights as before"
            )
        model = new_model(settings, last.preprocessing)
        last = cast(TrainableBackbone, model.backbone)
    hold_out = hold_out and moves_features
    with computing(settings.threads, settings.device) as device:
        state = _opening_state(last, model.head.statistics, sizes, settings, device)
        # More images of an old class go into its statistics, but cannot train its group again.
        unseen = images.labels < (state.old_classes if state.teacher else 0)
        unseen |= held_out(images.labels, settings.seed) & hold_out
        method = description.start(state)
        trained = _learn(method, images.where(~unseen), settings, moves_features)
        features = np.empty((len(images), trained.shape[1]), np.float32)
        features[~unseen], features[unseen] = (
            trained,
            _features(state.network, images.where(unseen)),
        )
        layer, statistics = method.readout(), state.statistics or model.head.statistics
    kept = state.class_notes, state.state_notes, state.memory, last.own_weights
    backbone = TrainableBackbone(state.network, settings.flip, *kept)
    head = GaussianHead(statistics)
    if description.bias != "realigned":
        head = TrainedHead(statistics, description.bias, layer=layer)
    model = replace(model, backbone=backbone, head=head, recipe=settings.recipe)
    return model, features, unseen if hold_out else slice(None)


def held_out(labels: Array, seed: int) -> Array:
    """A mask over a fifth of each class, 20 at most. A class under three images gives none."""
    rng, mask = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        if len(members) >= LEAST_TO_SPLIT:
            mask[members[: np.clip(len(members) // 5, 1, MOST_HELD_OUT)]] = True
    return mask


def _opening_state(
    last: TrainableBackbone,
    statistics: Statistics,
    sizes: list[int],
    settings: Settings,
    device: torch.device,
) -> State:
    rng, is_later = np.random.default_rng([settings.seed, len(sizes)]), len(statistics.counts) > 0
    torch.manual_seed(int(rng.integers(2**63)))
    network = copy.deepcopy(last.network) if is_later else last.network
    for size in sizes[len(network.head.weights) :]:
        network.head.grow(size)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return State(
        network,
        last.network.to(device).eval() if is_later else None,
        sizes,
        dict(last.class_notes),
        dict(last.state_notes),
        statistics if is_later else None,
        last.memory if settings.memory else None,
        settings.memory,
        settings.selection,
        settings.flip,
        rng,
    )


def _learn(method: Method, new: Images, settings: Settings, moves_features: bool) -> Array:
    """Train, carry the old statistics along, renew the memory, and return `new`'s features."""
    state, description = method.state, settings.description
    network, teacher = state.network, state.teacher
    images, schedule = new.with_memory(state.memory), settings.schedule(first=not teacher)
    network.backbone.requires_grad_(True)
    before = _features(teacher, images) if teacher else None
    if before is not None:
        method.before_state(before, images.labels)
    else:
        method.first_state(images)
    if not moves_features:
        network.backbone.requires_grad_(False)
    if description.trains_later if teacher else description.trains_first:
        optimise(network, method.loss, method.for_training(images), schedule, settings, state.rng)
    after = _features(network, images, before) if before is None or moves_features else before
    if settings.memory:
        state.memory = method.remember(new, after[: len(new)])
    if teacher and description.balances:
        balanced = new.where(np.zeros(len(new), bool)).with_memory(state.memory)
        optimise(network, method.loss, balanced, schedule.gentler(), settings, state.rng)
        after = _features(network, images, after)
    if state.statistics and before is not None and moves_features:
        state.statistics = compensate(state.statistics, before, after, network.fixed_features)
    method.after_state(after, images.labels)
    return after[: len(new)]


def _features(network: Network, images: Images, earlier: Array | None = None) -> Array:
    return network.features(images.pixels, len(images), earlier)
