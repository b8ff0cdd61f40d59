"""Giving each image a condition, in the head and in the ledger alike."""

from dataclasses import replace

import numpy as np

from adbic_models.heads.gaussian import GaussianHead
from adbic_models.ledger import FORGOTTEN, LEAST_CLASS_IMAGES, Ledger
from adbic_models.shift.conditions import HOME, Conditions, Sample, ShiftTest, join
from adbic_runtime.files import Array


def condition_of(head: GaussianHead, sample: Sample, hashes: Array) -> int:
    """Of images that `head` counts at HOME so far. A new condition is named after one of them."""
    if not len(hashes) or sample.counts.sum() == head.statistics.counts.sum():
        return HOME
    earlier = Sample.counted_by(head.statistics).plus(sample, -1)
    test = ShiftTest(head.statistics, head.conditions.prior(head.statistics))
    return join(head.conditions.cameras(earlier, test), int(hashes.min()), sample, test)


def counted(head: GaussianHead, entries: Array, features: Array, sign: int = 1) -> GaussianHead:
    """With these images counted in their conditions or, with a `sign` of -1, out."""
    conditions = head.conditions
    for key in np.setdiff1d(entries["condition"], [HOME]).tolist():
        if sign > 0 or key in conditions.samples:
            some = entries["condition"] == key
            sample = Sample.of(features[some], entries["label"][some], head.classes)
            conditions = conditions.plus(key, sample, sign)
    return head if conditions is head.conditions else replace(head, conditions=conditions)


def settled(head: GaussianHead, ledger: Ledger) -> tuple[GaussianHead, Ledger]:
    """At the end of a step, keep only what the ledger bears out, and what gives no image away."""
    if head.inbox and np.isin(head.inbox.hashes, ledger.hashes(FORGOTTEN)).any():
        head = replace(head, inbox=None)
    if not (head.conditions.samples or ledger.entries["condition"].any()):
        return head, ledger
    entries, classes = ledger.entries.copy(), np.arange(head.classes)
    live, placed = entries["label"] >= 0, np.zeros(len(entries), bool)
    whole = np.array([*ledger.counts(distinct=True).values()])

    def distinct(chosen: Array) -> Array:
        some = replace(ledger, entries=entries[chosen], unrecorded={})
        return np.array([*some.counts(distinct=True).values()])

    def is_private(counts: Array) -> Array:
        result: Array = (counts == 0) | (counts >= np.minimum(whole, LEAST_CLASS_IMAGES))
        return result

    samples = {k: s.padded(head.classes) for k, s in head.conditions.samples.items()}
    kept = {}
    for key, sample in samples.items():
        members = live & (entries["condition"] == key)
        counts = np.bincount(entries["label"][members], minlength=head.classes)
        kept[key] = (counts == sample.counts) & is_private(distinct(members))
        placed[members] = kept[key][entries["label"][members]]
    # HOME's mean is the class's, less the others.
    unrecorded = [ledger.unrecorded.get(name, 0) for name in ledger.class_names]
    safe = is_private(distinct(~placed) + unrecorded)
    entries["condition"][~(placed & safe[entries["label"].clip(0)])] = HOME
    conditions = Conditions(head.conditions.backbone)
    for key, sample in samples.items():
        columns = np.where(kept[key] & safe, classes, -1)
        conditions = conditions.plus(key, sample.regroup(columns, head.classes))
    return replace(head, conditions=conditions), replace(ledger, entries=entries)
