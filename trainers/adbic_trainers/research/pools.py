"""Scoring `adbic correct` on a scores file, with another's scores as the unlabelled images."""

from dataclasses import dataclass, replace
from pathlib import Path

from adbic_models.corrections.affine import Affine
from adbic_models.corrections.scores import SCORES_FILE, Scores
from adbic_models.corrections.unlabelled import from_unlabelled
from adbic_runtime.errors import AdbicError, StrPath, blame, reading
from adbic_runtime.files import Array, read_npz


@dataclass(frozen=True)
class Pool:
    """A model's scores on unlabelled images: `scores_2`, `scores_3`, ... of a scores file."""

    arrays: dict[str, Array]
    name: str = "pool"

    @classmethod
    def load(cls, source: StrPath) -> "Pool":
        path = Path(source, SCORES_FILE) if Path(source).is_dir() else source
        with reading(path, "a scores file"):
            return cls(read_npz(path)[0], str(source))

    def change(self, raw: Scores, state: int) -> Affine | None:
        """What `adbic correct` would fold into the model of that state."""
        if state == 1:
            return None
        key, sizes = f"scores_{state}", raw.group_sizes[:state]
        scores = self.arrays.get(key)
        if scores is None or scores.shape[1:] != (sum(sizes),) or scores.dtype.kind not in "fiu":
            raise AdbicError(f"{self.name}: needs {key} of {sum(sizes)} columns, as in {raw.name}")
        with blame(f"{self.name}: {key}"):
            return from_unlabelled(scores, sizes, raw.bias not in ("realigned", "none"))

    def corrected(self, raw: Scores) -> Scores:
        """`raw` itself if no state shows a bias."""
        changes = [self.change(raw, state) for state in range(1, raw.states + 1)]
        pairs = zip(changes, raw.scores, strict=True)
        scores = [change(each).astype("f4") if change else each for change, each in pairs]
        return replace(raw, scores=scores) if any(changes) else raw
