"""Recipes: the network, optimiser and schedule that a method is trained with."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Schedule:
    """One cycle of the learning rate, unless `milestones` or `patience` asks for steps."""

    epochs: int
    rate: float
    weight_decay: float = 5e-4
    batch_size: int = 128
    milestones: tuple[float, ...] = ()  # as shares of the epochs
    patience: int | None = None  # epochs without a lower loss
    decay: float = 0.1
    least_steps: int = 0  # a few images get more epochs
    adam: bool = False
    head_rate_factor: float = 1.0
    keeps_norms: bool = False  # Batch normalisation stays as it was pretrained.

    def gentler(self) -> "Schedule":
        """For balanced fine-tuning, which follows this one on far fewer images."""
        return replace(self, rate=self.rate / 10)


class LearningRate:
    """Follows a schedule through `steps` steps."""

    WARM_UP = 0.25

    def __init__(self, schedule: Schedule, steps: int) -> None:
        self.schedule, self.steps = schedule, steps
        self.taken = self.plateaus = self.stale_epochs = 0
        self.best_loss = float("inf")

    def step(self) -> float:
        done = (self.taken + 0.5) / self.steps
        self.taken += 1
        if self.schedule.milestones or self.schedule.patience:
            drops = self.plateaus + sum(done > share for share in self.schedule.milestones)
            return self.schedule.rate * self.schedule.decay**drops
        return self.schedule.rate * min(done / self.WARM_UP, (1 - done) / (1 - self.WARM_UP))

    def end_epoch(self, loss: float) -> None:
        self.stale_epochs = 0 if loss < self.best_loss else self.stale_epochs + 1
        self.best_loss = min(loss, self.best_loss)
        if self.stale_epochs == self.schedule.patience:
            self.plateaus, self.stale_epochs = self.plateaus + 1, 0


Schedules = tuple[Schedule, Schedule]  # for the first state, and for later ones


@dataclass(frozen=True)
class Recipe:
    backbone: str
    schedules: Schedules  # unless the method has its own
    least_images: int = 500  # Fewer would harm the backbone's features more than help them.


FIRST, LATER = Schedule(16, 0.1, least_steps=200), Schedule(7, 0.1, least_steps=100)
_PRETRAINED = Schedule(
    5, 1e-5, 0.05, 32, least_steps=20, adam=True, keeps_norms=True, head_rate_factor=300
)

PHOTO_BACKBONE = "balanced"

RECIPES = {
    "cpu": Recipe("small", (FIRST, LATER)),
    "paper": Recipe(
        "resnet18-32", (Schedule(300, 0.1, patience=60), Schedule(70, 0.1, patience=15))
    ),
    "pretrained": Recipe(PHOTO_BACKBONE, (_PRETRAINED, _PRETRAINED), least_images=100),
}
