"""What a set of answers comes to, as plain data."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import Outcomes

_CHUNK = 256
USUAL_THRESHOLDS = 0.1, 0.3, 0.5, 0.7, 0.9


def summary(outcomes: Outcomes, group_sizes: Sequence[int]) -> dict[str, Any]:
    return {
        "accuracy": outcomes.accuracy(),
        "top5_accuracy": outcomes.accuracy(5),
        "calibration_error": outcomes.calibration_error(),
        "groups": outcomes.by_group(group_sizes),
    }


def summarise(
    labels: Sequence[int] | Array,
    scores: Iterable[Array],
    class_names: Sequence[str],
    group_sizes: Sequence[int],
    paths: Sequence[str],
    confidences: Sequence[float] | Array | None = None,
    unrelated: Sequence[float] = (),
    min_confidence: float = 0.0,
) -> dict[str, Any]:
    """`summary`, each class's accuracy, the confusions, and the images answered wrongly.

    `labels` (columns), `scores` (rows of logits) and `paths` have an entry for each image.
    Rows are not kept, and a generator of them may fill the others as it goes. `confidences`
    default to the softmax's. The last two arguments are those of `thresholds`.
    """
    rows, parts, done = iter(scores), [], 0
    while chunk := list(islice(rows, _CHUNK)):
        block = np.stack(chunk)
        part = Outcomes.of(block, np.array(labels[done : (done := done + len(chunk))]))
        parts.append((part.labels, part.ranks, part.confidences, block.argmax(1)))
    truths, ranks, shares, answers = map(np.concatenate, zip(*parts, strict=True))
    confidences = shares if confidences is None else np.asarray(confidences)
    outcomes = Outcomes(truths, ranks, confidences)
    counts, hits = np.bincount(truths), np.bincount(truths, ranks == 0)
    wrong = [
        {
            "path": paths[index],
            "label": class_names[truths[index]],
            "predicted": class_names[answers[index]],
            "confidence": confidences.item(index),
        }
        for index in np.argsort(-confidences, kind="stable").tolist()
        if ranks[index]
    ]
    confusions = Counter((each["label"], each["predicted"]) for each in wrong)
    return {
        "images": done,
        **summary(outcomes, group_sizes),
        "thresholds": thresholds(outcomes, unrelated, min_confidence),
        "classes": {
            class_names[each]: {
                "images": counts.item(each),
                "accuracy": 100 * hits.item(each) / counts.item(each),
            }
            for each in np.flatnonzero(counts).tolist()
        },
        "confusions": [
            {"label": label, "predicted": predicted, "images": count}
            for (label, predicted), count in confusions.most_common()
        ],
        "wrong": wrong,
    }


def thresholds(
    outcomes: Outcomes, unrelated: Sequence[float] = (), chosen: float = 0.0
) -> list[dict[str, float | None]]:
    """A row for each usual threshold and the `chosen` one, in percent; None where it has no image.

    `unrelated` holds the confidences on images that show none of the classes.
    """
    right, rows = outcomes.ranks == 0, []
    for least in sorted({*USUAL_THRESHOLDS, chosen} - {0}):
        answered = outcomes.confidences >= least
        rows.append(
            {
                "min_confidence": least,
                "right_kept": _percent(answered[right]),
                "wrong_kept": _percent(answered[~right]),
                "accuracy": _percent(right[answered]),
                "foreign_accepted": _percent(np.array(unrelated) >= least),
            }
        )
    return rows


def _percent(flags: Array) -> float | None:
    return float(100 * flags.mean()) if len(flags) else None
