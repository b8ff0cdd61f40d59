"""The one pipeline: plan against the ledger, extract features, and update the head.

Forgetting takes the same road as learning, with FORGOTTEN for a label.
"""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from adbic_models.heads.base import Head
from adbic_models.heads.imported import ImportedHead
from adbic_models.heads.leave_one_out import CrossValidation
from adbic_models.ledger import FORGOTTEN, LEAST_CLASS_IMAGES, Ledger, Plan, entries_of, signature
from adbic_models.model import Model
from adbic_models.readout import unit_length
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array
from adbic_runtime.serving.parallel import usable_cores
from adbic_trainers.dataset import ImageSet
from adbic_trainers.settings import Settings

# Trains on the images. It returns their features too, and which of them are still a fair test.
Train = Callable[[Model, Any], tuple[Model, Array, Array]]

SAME_SIGNATURE = 3e-4  # Rounding stays far below it, and int8 or a step of training far above.
MOST_TRACE = 0.01  # the share of an image's scatter that may be left, for it to count as gone
# A label contradicts the model if that knows the image for another class, at these odds.
SURE, CONTRADICTING_ODDS = 0.5, 10.0
LEAST_CONTRADICTIONS = 5  # A few confident mistakes are what corrections are for.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Update:
    """What a step did."""

    before: Model
    model: Model
    plan: Plan
    images: ImageSet  # those that it learned
    features: Array
    tested: CrossValidation
    trained_backbone: bool = False


@dataclass(frozen=True)
class Forgotten:
    images: int
    removed_classes: list[str]  # that have no image left
    errors: list[str]  # one for each image that is not known to be gone


def learn(
    model: Model,
    given: ImageSet,
    groups: list[list[str]],
    settings: Settings,
    *,
    unlabelled: ImageSet | None = None,
    train: Train | None = None,
    hold_out: bool = True,
    check: Callable[[Ledger], None] = lambda ledger: None,
) -> Update:
    """`groups` are the model's classes and then any new ones, whose columns label the images.

    `train` takes the place of the method's own training. With `hold_out`, that spares a few images
    to test on. `check` may refuse the planned ledger, before the long work.
    """
    before, method = model, settings.description
    plan = replace(model.ledger, groups=groups).plan(given.entries())
    if method.needs_old_images and len(plan.changed):  # It starts again, from these images alone.
        kept = model.ledger.entries[model.ledger.entries["label"] == FORGOTTEN]
        plan = replace(model.ledger, groups=groups, entries=kept, unrecorded={}).plan(
            given.entries()
        )
    images, new = given.where(plan.changed), plan.ledger.class_names[len(model.class_names) :]
    _check_plan(model, plan, images.labels, settings)
    check(plan.ledger)
    if not (len(images) or unlabelled or train):
        return Update(before, model, plan, images, np.empty((0, 0)), CrossValidation.empty())
    _announce(new, len(images), settings)

    moves = settings.trains_backbone(len(model.class_names), images.labels)
    if not train and (moves or method.bias != "realigned"):
        from adbic_trainers.training.backbone import train_backbone  # Only this needs torch.

        how = {"settings": settings, "moves_features": moves, "hold_out": hold_out}
        train = partial(train_backbone, new_classes=len(new), **how)  # type: ignore[arg-type]
    with _numpy_within(settings.threads):
        if train:
            model, features, unseen = train(model, images)
        else:
            backbone = model.backbone.with_group(len(new)) if new else model.backbone
            model = replace(model, backbone=backbone, head=model.head.realigned())
            features, unseen = images.features(backbone, settings), np.ones(len(images), bool)
        entries, (head, exact) = plan.new_entries, _take_out(model.head, plan, features)
        entries["signature"], entries["disputed"] = (
            signature(features),
            _disputed(head, images, features),
        )
        entries["trained"] |= bool(train)
        entries["residue"][plan.sources[~exact]] = True
        head, ledger = head.add(features, images.labels), plan.ledger
        if unlabelled and isinstance(head, ImportedHead):
            head, ledger = _add_unlabelled(
                replace(model, ledger=ledger), head, unlabelled, settings
            )
        fair = np.flatnonzero(unseen)
        tested = head.cross_validate(
            features if unseen.all() else features[fair], images.labels[fair]
        )
        tested = replace(tested, indices=fair[tested.indices])
        kept = np.ones(len(ledger.class_names), bool)
        head, entries["weight"][tested.indices] = head.calibrate(model.head, kept, tested)
    count = len(ledger.entries) - len(plan.ledger.entries) + len(images)
    model = replace(model, head=head, ledger=ledger)
    model = model.record("learn", count, new) if count or train else before
    return Update(before, model, plan, images, features, tested, moves)


def forget(model: Model, given: ImageSet, settings: Settings) -> tuple[Model, Forgotten]:
    """Take images out, as if they had never been learned. If one would leave a trace, refuse."""
    entries, known = model.ledger.entries, np.isin(given.hashes, model.ledger.hashes())
    for name in given.where(np.isin(given.hashes, entries["hash"][entries["trained"]])).names:
        raise _inexact(name, "the weights that were trained on it")
    for name in given.where(np.isin(given.hashes, entries["hash"][entries["residue"]])).names:
        raise _inexact(
            name, "its trace in the covariance, from a removed class or an earlier label"
        )
    unknown = given.where(~known)
    errors = given.errors + [
        f"{name}: was forgotten already"
        if again
        else f"{name}: was not learned; only the very "
        "image that was learned can be forgotten, and no edited or re-encoded copy"
        for name, again in zip(unknown.names, np.isin(unknown.hashes, entries["hash"]), strict=True)
    ]
    if not known.any():
        raise AdbicError(errors[0] + f" (and {len(errors) - 1} more)" * (len(errors) > 1))
    plan = model.ledger.plan(entries_of(given.hashes[known], FORGOTTEN))
    images, counts = given.where(known).where(plan.changed), plan.ledger.counts()
    emptied = [name for name, n in counts.items() if not (n or name in model.ledger.unrecorded)]
    if not settings.allow_tiny_classes:
        plan.ledger.check_private(model.ledger)
    with _numpy_within(settings.threads):
        features, names = images.features(model.backbone, settings), images.names
        for image in plan.sources[_signature_gaps(plan, features) > SAME_SIGNATURE]:
            raise _inexact(
                names[image], "a part of the features that it had before training or int8"
            )
        head, exact = _take_out(model.head, plan, features)
        plan.new_entries["residue"][plan.sources[~exact]] = True
        after = replace(model, head=head, ledger=plan.ledger).regroup(dict.fromkeys(emptied, ""))
        kept = np.isin(model.class_names, after.class_names)
        head, _ = after.head.calibrate(model.head, kept, CrossValidation.empty())
    errors += [
        f"{names[image]}: is out of its class, but a trace may remain in the covariance, as an "
        "earlier adbic learned it and did not record how"
        for image in np.unique(plan.sources[~exact])
    ]
    after = replace(after, head=head).record("forget", len(images))
    return after, Forgotten(len(images), emptied, errors)


def _inexact(image: str, remains: str) -> AdbicError:
    return AdbicError(
        f"{image} cannot be forgotten exactly, as this would remain: {remains}. Nothing was "
        "forgotten; go back to a version from before it, or learn again without it"
    )


def _signature_gaps(plan: Plan, features: Array) -> Array:
    """How far each image that leaves a class is from what was counted. NaN if that is not known."""
    gaps: Array = np.abs(signature(features[plan.sources]) - plan.removed["signature"]).max(1)
    return gaps


def _take_out(head: Head, plan: Plan, features: Array) -> tuple[Head, Array]:
    """The head without the entries that leave a class, and which of them leave no trace."""
    if not len(plan.removed):
        return head, np.ones(0, bool)
    leaving, labels, gaps = (
        features[plan.sources],
        plan.removed["label"],
        _signature_gaps(plan, features),
    )
    after, exact = head.remove(leaving, labels, plan.removed["weight"]), gaps <= SAME_SIGNATURE
    if (whitening := after.statistics.exact_whitening(head.statistics)) is None:
        return replace(after, statistics=after.statistics.repaired()), np.zeros_like(exact)
    # With a share s of r r' left in the scatter S, r' inverse(S) r is at most 1 / s.
    unsigned = np.isnan(gaps)
    residuals = unit_length(leaving[unsigned]) - head.means_of(labels[unsigned])
    exact[unsigned] = (
        np.square(residuals @ whitening.T).sum(1) * MOST_TRACE > after.statistics.images
    )
    return after, exact


def _disputed(head: Head, images: ImageSet, features: Array) -> Array:
    """The labels that contradict `head`, if most of them do. A hard image leaves it unsure."""
    disputed: Array = np.zeros(len(images), bool)
    known = np.flatnonzero(images.labels < head.classes)
    if len(known) >= max(LEAST_CONTRADICTIONS, len(images) / 2) and head.statistics.counts.all():
        shares = head.probabilities(features[known])
        own = shares[np.arange(len(known)), images.labels[known]]
        disputed[known] = shares.max(1) > np.maximum(SURE, CONTRADICTING_ODDS * own)
    disputed &= disputed.sum() >= max(LEAST_CONTRADICTIONS, len(images) // 2 + 1)
    return disputed


def _add_unlabelled(
    model: Model, head: ImportedHead, pool: ImageSet, settings: Settings
) -> tuple[Head, Ledger]:
    """Count those that the head is sure of, if they show something and the ledger lacks them."""
    ledger, least = model.ledger, 1 if settings.allow_tiny_classes else LEAST_CLASS_IMAGES
    pool = pool.where(np.sort(np.unique(pool.hashes, return_index=True)[1]))
    pool = pool.where(
        ~np.isin(pool.hashes, ledger.entries["hash"]) & ~pool.facts["blank"][pool.slots]
    )
    features = pool.features(model.backbone, settings)
    entries = replace(pool, labels=head.guess_labels(features, least)).entries()
    originals = entries["label"][np.unique(entries["original"], return_index=True)[1]]
    varied = np.bincount(originals + 1)[entries["label"] + 1] >= least
    used = (entries["label"] >= 0) & (varied | np.isin(entries["label"], head.columns))
    log.info("%d of %d unlabelled images count toward a class", used.sum(), len(pool))
    if not used.any():
        return head, ledger
    entries["signature"] = signature(features)
    return head.add(features[used], entries["label"][used]), ledger.plan(entries[used]).ledger


def _check_plan(model: Model, plan: Plan, labels: Array, settings: Settings) -> None:
    method, old, names = settings.description, model.class_names, plan.ledger.class_names
    given = np.bincount(labels, minlength=len(names))
    for at, (name, count) in enumerate(plan.ledger.counts().items()):
        if method.needs_old_images and not count:
            raise AdbicError(f"lacks {name}; {method.name} needs every old class too")
        if at >= len(old) and not count:
            raise AdbicError(f"every image of {name} is also given under another label")
        if not (count or name in plan.ledger.unrecorded):
            raise AdbicError(
                f"every image of {name} comes again under another label; "
                "rename or remove that class instead"
            )
        if given[at] and at < len(old) and method.bias not in ("realigned", "none"):
            raise AdbicError(
                f"the model already has the class {name}, and {method.name} can only add new ones"
            )
    if len(labels) and method.bias != "realigned" and names == old:
        raise AdbicError("needs a new class")
    if not settings.allow_tiny_classes:
        plan.ledger.check_private(model.ledger)


def _announce(new: list[str], images: int, settings: Settings) -> None:
    log.info(
        "learning %s from %s: method %s, backbone %s",
        f"{len(new)} new class{'es' * (len(new) != 1)}",
        f"{images} image{'s' * (images != 1)}",
        settings.method,
        settings.backbone,
    )


@contextmanager
def _numpy_within(threads: int | None) -> Iterator[None]:
    """numpy takes every core that it sees, whatever a container's quota or --threads allows."""
    if (threads := threads or usable_cores()) >= (os.cpu_count() or 1):
        yield
        return
    from threadpoolctl import threadpool_limits

    with threadpool_limits(threads, "blas"):
        yield
