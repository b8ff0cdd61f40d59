"""What each `min_confidence` would keep, and what it would let in."""

from collections.abc import Sequence

import numpy as np

from adbic_runtime.files import Array
from adbic_runtime.scoring.metrics import Outcomes

USUAL = 0.1, 0.3, 0.5, 0.7, 0.9


def thresholds(
    outcomes: Outcomes, unrelated: Sequence[float] = (), chosen: float = 0.0
) -> list[dict[str, float | None]]:
    """A row for each usual threshold and the `chosen` one, in percent; None where it has no image.

    `unrelated` holds the confidences on images that show none of the classes.
    """
    right, rows = outcomes.ranks == 0, []
    for least in sorted({*USUAL, chosen} - {0}):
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
