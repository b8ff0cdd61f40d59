"""Confidence falls for what is unlike every class, and hardly at all for what is like one."""

import numpy as np
import pytest

from adbic_models.heads.gaussian import GaussianHead
from adbic_models.heads.statistics import measure
from adbic_models.readout import unit_length
from adbic_models.scorer import EarlyExit, Scorer

WIDTH = 200


def drawn(centres, each, spread, rng):
    labels = np.repeat(np.arange(len(centres)), each)
    noise = rng.normal(0, spread, (len(labels), WIDTH))
    return unit_length(centres[labels] + noise).astype("f4"), labels


def head_of(statistics):
    head = GaussianHead(statistics)
    return Scorer(head.readout, head.in_distribution)


@pytest.mark.parametrize(("classes", "each"), [(2, 4), (2, 100), (30, 5)])
@pytest.mark.parametrize("spread", [0.01, 0.3, 0.7])
def test_new_images_of_a_class_are_kept_and_unrelated_ones_are_not(classes, each, spread):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(classes, WIDTH))
    head = head_of(measure(*drawn(centres, each, spread, rng)))
    features, labels = drawn(centres, 20, spread, rng)
    assert head(features)[1][np.arange(len(labels)), labels].min() > 0.9
    assert head(rng.normal(size=(100, WIDTH)).astype("f4"))[1].max() < 0.2


def test_classes_that_cannot_be_told_apart_give_finite_answers():
    features = unit_length(np.ones((2, WIDTH), "f4"))
    statistics = measure(features, np.arange(2))
    head = head_of(statistics)
    _, shares = Scorer(
        head.readout, head.in_distribution, EarlyExit.of(GaussianHead(statistics).served, 50)
    )(features)
    np.testing.assert_allclose(shares, 0.5, atol=0.05)


def test_the_early_exits_discriminant_is_that_of_the_leading_features():
    rng = np.random.default_rng(0)
    features, labels = drawn(rng.normal(size=(3, WIDTH)), 4000, 1, rng)
    statistics, width = measure(features, labels), 20
    offsets = (statistics.means - statistics.means.mean(0))[:, :width]
    expected = np.linalg.solve(statistics.covariance[:width, :width], offsets.T).T
    weight = EarlyExit.of(GaussianHead(statistics).served, width).readout.weight
    np.testing.assert_allclose(unit_length(weight), unit_length(expected), atol=0.01)
