"""A model is a backbone, a head and a ledger. Every change returns a new one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adbic_models.backbones.base import Backbone
from adbic_models.heads.base import Head
from adbic_models.heads.gaussian import GaussianHead, TrainedHead
from adbic_models.heads.imported import ImportedHead
from adbic_models.heads.statistics import Statistics, pool
from adbic_models.ledger import Ledger, imported_ledger
from adbic_models.readout import Readout
from adbic_models.shift.placing import settled
from adbic_runtime.errors import AdbicError
from adbic_runtime.table import sizes_by_state

HEADS: dict[str, Any] = {each.kind: each for each in (GaussianHead, TrainedHead, ImportedHead)}


@dataclass(frozen=True)
class Model:
    backbone: Backbone
    head: Head
    ledger: Ledger
    method: str | None = None  # How it was trained, to tell which tables fit.
    recipe: str | None = None

    @classmethod
    def imported(cls, backbone: Backbone, layer: Readout, groups: list[list[str]]) -> "Model":
        """One that another tool trained."""
        return cls(
            backbone, ImportedHead.of(layer), imported_ledger(groups, layer.weight.tobytes())
        )

    @property
    def class_names(self) -> list[str]:
        return self.ledger.class_names

    @property
    def group_sizes(self) -> list[int]:
        return [len(group) for group in self.ledger.groups]

    @property
    def state(self) -> int:
        return len(self.ledger.groups) + len(self.ledger.removed_states)

    @property
    def sizes_by_state(self) -> list[int]:
        """The groups as a table counts them, with 0 for a removed state."""
        return sizes_by_state(self.group_sizes, self.ledger.removed_states)

    def gaussian_head(self) -> GaussianHead:
        if not isinstance(self.head, GaussianHead):
            raise AdbicError("holds no class statistics of the classes that came without images")
        return self.head

    def mergeable_statistics(self) -> Statistics:
        if isinstance(self.head, TrainedHead):
            raise AdbicError(
                "has a trained last layer, which cannot be merged; export it with --learnable"
            )
        return self.gaussian_head().statistics

    def record(self, action: str, images: int = 0, classes: Sequence[str] = ()) -> "Model":
        """End a step, with a new version. `classes` are those that it made or changed."""
        head, ledger, content = self.head, self.ledger, self.head.statistics.means.tobytes()
        if isinstance(head, GaussianHead):
            head, ledger = settled(head, ledger)
            content += head.inbox.hashes.tobytes() if head.inbox else b""
        return replace(self, head=head, ledger=ledger.record(action, images, classes, content))

    def without_inbox(self) -> "Model":
        if not (head := self.gaussian_head()).inbox:
            raise AdbicError("is not adapted to any inbox")
        return replace(self, head=replace(head, inbox=None)).record("uncorrect")

    def regroup(self, targets: Mapping[str, str | None]) -> "Model":
        """See `Ledger.regroup`."""
        ledger = self.ledger.regroup(targets)
        columns = ledger.columns(targets.get(name, name) for name in self.class_names)
        kept, classes = columns >= 0, len(ledger.class_names)
        if classes == len(columns):
            return replace(self, ledger=ledger)
        if classes < 2:
            raise AdbicError("must keep two classes or more")
        if classes == kept.sum():
            head = self.head.select(kept)
        else:
            statistics = pool([(self.mergeable_statistics(), columns, 1)], classes)
            head = self.gaussian_head().regrouped(statistics, columns)
            kept = self.ledger.keepers(targets)
        backbone = self.backbone.select(kept, self.group_sizes)
        return replace(self, backbone=backbone, head=head, ledger=ledger)

    def rename(self, names: Mapping[str, str]) -> "Model":
        self._check_known(names)
        after = [names.get(name, name) for name in self.class_names]
        for name in names.values():
            if not name.strip() or after.count(name) > 1:
                raise AdbicError(f"the new name '{name}' is empty or already taken")
        if after == self.class_names:
            return self
        return self.regroup(names).record("rename", classes=list(names.values()))

    def remove(self, names: Collection[str]) -> "Model":
        self._check_known(names)
        images = sum(count for name, count in self.ledger.counts().items() if name in names)
        return self.regroup(dict.fromkeys(names)).record("remove", images) if names else self

    def join(self, name: str, into: str) -> "Model":
        """As if the images of class `name` had been learned as `into`."""
        self._check_known([name, into])
        if name == into:
            raise AdbicError(f"cannot merge {name} with itself")
        return self.regroup({name: into}).record("join", self.ledger.counts()[name], [into])

    def _check_known(self, names: Collection[str]) -> None:
        for name in sorted(set(names) - set(self.class_names)):
            raise AdbicError(f"has no class {name}")

    def to_stored(self) -> dict[str, Any]:
        """All but the backbone: plain values, and nested dictionaries of arrays."""
        parts = {"head": self.head.to_stored(), "ledger": self.ledger.to_stored()}
        return {**parts, "method": self.method, "recipe": self.recipe}

    @classmethod
    def from_stored(cls, backbone: Backbone, stored: dict[str, Any]) -> "Model":
        head = HEADS[stored["head"]["kind"]].from_stored(stored["head"])
        head = head.on(backbone.name) if isinstance(head, GaussianHead) else head
        ledger = Ledger.from_stored(stored["ledger"])
        return cls(backbone, head, ledger, stored["method"], stored["recipe"])
