"""The Gaussians that answer: the learned ones, pooled with any inbox and mended for any shift."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from adbic_models.heads.discriminant import Discriminant
from adbic_models.heads.statistics import Statistics, pool
from adbic_models.shift.conditions import Conditions, Sample, ShiftTest, join
from adbic_models.shift.inbox import Inbox
from adbic_models.shift.mending import Shift, mended
from adbic_runtime.files import Array

INBOX = -1  # the inbox's condition
GUESS_WEIGHT = 0.2  # of an inbox's image. Together they never outweigh the learned ones.


@dataclass(frozen=True)
class Served:
    learned: Statistics
    statistics: Statistics  # with the inbox's
    shifts: list[Shift]
    factors: Array  # of usual camera changes
    inbox_moves: tuple[Array, ...] = ()  # These change confidence, and no answer.

    @classmethod
    def of(cls, learned: Statistics, conditions: Conditions, inbox: Inbox | None) -> "Served":
        prior, statistics = conditions.prior(learned), learned
        if not (conditions.samples or inbox):
            return cls(learned, learned, [], prior.factors)
        cameras = conditions.cameras(Sample.counted_by(learned), test := ShiftTest(learned, prior))
        if inbox and inbox.statistics:
            weight = min(GUESS_WEIGHT, learned.images / inbox.guesses)
            counts = np.ceil(weight * inbox.statistics.counts).astype(int)
            weighed = replace(inbox.statistics, counts=counts, removed=0)
            parts = [(each, np.arange(len(each.counts)), 1) for each in (learned, weighed)]
            statistics = pool(parts, len(learned.counts))
            guessed = Sample.counted_by(weighed).padded(len(learned.counts))
            # An inbox is kept only if it has drifted from the first camera.
            others = dict([*cameras.items()][1:])
            join(others, INBOX, guessed, test)
            cameras |= others
        home, *later = cameras.values()
        shifts = [Shift.between(home, each) for each in later]
        return cls(learned, statistics, shifts, prior.factors, (inbox.move,) if inbox else ())

    @cached_property
    def solved(self) -> Discriminant:
        return mended(self.statistics.solved, self.statistics, self.shifts, self.factors)

    @property
    def is_adapted(self) -> bool:
        return self.statistics is not self.learned

    @property
    def temperature(self) -> float:
        """An inbox makes the scores smaller. About half of that is true doubt, on a log scale."""
        if not self.is_adapted:
            return self.learned.temperature
        now, then = (np.square(each.centres).sum() for each in (self.solved, self.learned.solved))
        return self.learned.temperature * float(np.sqrt(now / then))

    @property
    def home_means(self) -> Array:
        """Each class's mean as the first camera would see it."""
        counts, means = self.statistics.counts, self.statistics.means
        for shift in self.shifts:
            means = means - np.outer(shift.counts / counts, shift.move).astype("f4")
        return means

    def ignoring(self, move: Array) -> Discriminant:
        """The discriminant for one more camera, which has seen no class."""
        shift = Shift(self.statistics.means.mean(0), move, 0 * self.statistics.counts)
        return replace(self, shifts=[*self.shifts, shift]).solved

    def leading(self, width: int) -> Discriminant:
        """That of the first features alone."""
        solved = self.statistics.solved.leading(width)
        return mended(solved, self.statistics, self.shifts, self.factors)

    def shift_axes(self, width: int) -> Array:
        """Orthonormal rows that span the shifts, in the first features."""
        moves = [each.move[:width] for each in self.shifts]
        if width == len(self.statistics.covariance):  # An early exit must defer as it did.
            moves += self.inbox_moves
        axes: Array = np.linalg.qr(np.array(moves, "f4").reshape(-1, width).T)[0].T
        return axes
