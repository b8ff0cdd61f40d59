from dataclasses import replace

import numpy as np
import pytest

from adbic_models.backbones.presets import PRESETS
from adbic_models.heads.statistics import measure
from adbic_models.shift import prior
from adbic_models.shift.conditions import Sample, centres_of
from adbic_models.shift.mending import Shift, mended
from adbic_runtime.files import read_npz


@pytest.mark.parametrize("seed", range(5))
def test_the_centres_are_those_of_generalised_least_squares(seed):
    rng = np.random.default_rng(seed)
    labels, side, rows = rng.integers(5, size=40), np.arange(40) % 2, rng.normal(size=(40, 3))
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    noise, design = rng.uniform(0.2, 3), np.eye(2)[side]
    precision = np.linalg.inv(np.eye(40) + (labels[:, None] == labels) / noise)
    covariance = np.linalg.inv(design.T @ precision @ design)
    centres, variance = centres_of(
        *(Sample.of(rows[side == k], labels[side == k], 5) for k in (0, 1)), noise
    )
    np.testing.assert_allclose(centres, covariance @ design.T @ precision @ rows, atol=1e-9)
    assert variance == pytest.approx([1, -1] @ covariance @ [1, -1])


@pytest.mark.parametrize("seed", range(5))
def test_mending_adds_to_the_covariance_and_handicaps_nothing_at_home(seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(range(6), 20)
    statistics = measure(rng.normal(size=(6, 12))[labels] + rng.normal(size=(120, 12)), labels)
    solved, factors = statistics.solved, rng.normal(0, 0.2, (2, 12)).astype("f4")
    origin, move = rng.normal(0, 0.2, (2, 12)).astype("f4")
    shift = Shift(origin, move, np.array([0, 0, 0, 0, 0, 9]))
    result = mended(solved, statistics, [shift], factors)
    before, after = (np.linalg.inv(e.whitening.T @ e.whitening) for e in (solved, result))
    size = np.trace(statistics.covariance) * solved.image_weight * 120
    np.testing.assert_allclose(after - before, size * factors.T @ factors, atol=1e-5)
    at_home, away = result.handicap(np.array([origin, origin + move]))
    np.testing.assert_allclose([*at_home, *away[:5]], 0, atol=1e-4)
    assert away[5] < 0
    everywhere = mended(solved, statistics, [replace(shift, counts=np.full(6, 9))], factors)
    assert not everywhere.handicap.weight.any()


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_has_a_prior_for_its_own_width_alone(preset):
    width = len(read_npz(prior.FOLDER / f"{preset}.npz")[0]["variances"])
    assert np.square(prior.camera_prior(preset, width).factors).sum() == pytest.approx(1, abs=0.01)
    assert not len(prior.camera_prior(preset, width + 1).factors)
