"""What a user can choose about training, and the defaults for what they leave open."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from adbic_runtime.errors import AdbicError
from adbic_trainers.methods import DEFAULT_METHOD, PRETRAINED_METHOD
from adbic_trainers.recipes import RECIPES

if TYPE_CHECKING:
    from adbic_models.checkpoint import Checkpoint


@dataclass(frozen=True)
class Settings:
    method: str = DEFAULT_METHOD
    backbone: str = "small"
    recipe: str = "cpu"
    flip: bool = True
    epochs: int | None = None
    seed: int = 0
    precision: str = "auto"
    weights: str | None = None


@dataclass(frozen=True)
class Choices:
    """Settings as given on the command line, where None means "not said"."""

    method: str | None = None
    backbone: str | None = None
    recipe: str | None = None
    flip: bool | None = None
    epochs: int | None = None
    seed: int = 0
    precision: str = "auto"
    weights: str | None = None

    def settings(self, photos: bool = False) -> Settings:
        """For a first state. `photos` are images large enough to want a pretrained backbone."""
        from adbic_models.backbones import FROM_SCRATCH

        wants_pretrained = photos or self.method == PRETRAINED_METHOD
        recipe = self.recipe or ("pretrained" if wants_pretrained else "cpu")
        backbone = self.backbone or RECIPES[recipe].backbone
        if backbone not in FROM_SCRATCH:
            return self._over(Settings(PRETRAINED_METHOD, backbone, "pretrained"))
        if self.method == PRETRAINED_METHOD or self.weights:
            raise AdbicError(f"{backbone} starts from nothing; name a pretrained --backbone")
        return self._over(Settings(backbone=backbone))

    def continuing(self, previous: "Checkpoint") -> Settings:
        """Inherit from the last state. Its method and backbone cannot change."""
        if not (previous.method and previous.recipe):
            raise AdbicError("was imported, so it can be exported but not trained further")
        inherited = Settings(
            previous.method, previous.network.backbone_name, previous.recipe, previous.flip
        )
        chosen = self._over(inherited)
        for key in ("method", "backbone"):
            if getattr(chosen, key) != (fixed := getattr(inherited, key)):
                raise AdbicError(f"its {key} is {fixed}, and cannot change; leave out --{key}")
        return chosen

    def _over(self, defaults: Settings) -> Settings:
        return replace(
            defaults, **{key: each for key, each in vars(self).items() if each is not None}
        )
