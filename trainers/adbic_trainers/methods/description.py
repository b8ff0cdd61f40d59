"""All that is known of a method without running it. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, Literal

from adbic_models.heads.statistics import TEMPERATURE
from adbic_runtime.bias import BiasStatus
from adbic_trainers.training.recipes import Schedules

MemoryRule = Literal["no", "optional", "needed"]


@dataclass(frozen=True)
class Plugin:
    """A step that stacks on a method, as `l2` does in ft+l2."""

    gives: str
    paper: str
    memory: MemoryRule = "optional"
    layer: str | None = None  # the function in plugins.py that makes its last layer
    corrects: bool = False  # It removes the bias toward new classes.
    balances: bool = False  # It trains once more, on the memory alone.


@dataclass(frozen=True)
class Description:
    name: str
    code: type | str  # the subclass of Method, or "module:Class" to import it on use
    paper: str = ""
    stores: str = "nothing"  # beside the network and the class statistics
    memory: MemoryRule = "optional"  # whether it takes --memory
    memory_holds: str = "training images"
    head: Literal["linear", "cosine"] = "linear"
    anchors: str | None = None  # the kind of fixed features beside the backbone's
    bias: BiasStatus = "uncorrected"  # of its own last layer
    trains_first: bool = True  # whether state 1 runs the training loop
    trains_later: bool = True
    moves_features: bool = True  # whether later training reaches the backbone
    needs_old_images: bool = False  # Every state starts from nothing, on all classes so far.
    least_temperature: float = TEMPERATURE  # chosen on reference data
    schedules: Mapping[str, Schedules] = field(default_factory=dict)  # in place of a recipe's own
    trains_as: str | None = None  # a method that differs only in its last layer
    takes_plugins: bool = False
    plugins: tuple[Plugin, ...] = ()
    file: str | None = None  # that declared it, if it is not one of adbic's own

    @property
    def balances(self) -> bool:
        return any(plugin.balances for plugin in self.plugins)

    @property
    def training(self) -> tuple[str, bool]:
        """Methods that share this train alike, so that one's run can be read out as another."""
        return self.trains_as or self.name, self.balances

    def start(self, state: Any) -> Any:
        """The Method that learns this State."""
        code = resolve_name(self.code) if isinstance(self.code, str) else self.code
        return code(state, self.plugins)
