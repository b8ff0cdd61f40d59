import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from adbic_models.heads import drift_compensation
from adbic_models.heads.statistics import Statistics, measure
from adbic_models.readout import unit_length
from adbic_runtime.scoring.metrics import Outcomes


def clusters(classes, each, width, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(classes), each)
    noise = rng.normal(size=(len(labels), width)) * rng.uniform(0.2, 1, width)
    return (rng.normal(size=(classes, width))[labels] + noise).astype("f4"), labels


def test_statistics_by_hand():
    found = measure(np.array([[2, 0], [0, 4], [-3, 0]], "f4"), np.array([7, 7, 9]))
    assert (found.counts.tolist(), found.lengths.tolist()) == ([2, 1], [3, 3])
    assert found.means.tolist() == [[0.5, 0.5], [-1, 0]]
    np.testing.assert_allclose(found.covariance, np.array([[1, -1], [-1, 1]]) / 6)


@given(st.integers(0, 999))
def test_adding_new_classes_and_more_images_equals_measuring_at_once(seed):
    features, labels = clusters(5, 7, 4, seed)
    merged = Statistics.empty(4)
    for part in (np.r_[0:3, 7:10], np.r_[3:7, 14:20], np.r_[10:14], np.r_[20:35]):
        merged = merged.add(features[part], labels[part])
    for key, whole in measure(features, labels).to_stored().items():
        np.testing.assert_allclose(merged.to_stored()[key], whole, atol=1e-5)


@given(st.integers(0, 999))
def test_old_classes_follow_a_rotation_seen_only_on_new_images(seed):
    features, labels = clusters(6, 100, 5, seed)
    turned = features @ np.linalg.qr(np.random.default_rng(seed).normal(size=(5, 5)))[0]
    old, new = labels < 2, labels >= 2
    carried = drift_compensation.compensate(
        measure(features[old], labels[old]), features[new], turned[new]
    )
    truth = measure(turned[old], labels[old])
    np.testing.assert_allclose(carried.means, truth.means, atol=0.01)
    np.testing.assert_allclose(carried.covariance, truth.covariance, atol=0.01)


def test_the_discriminant_answers_as_scikit_learns_does():
    features, labels = clusters(4, 2000, 6)
    theirs = LinearDiscriminantAnalysis().fit(unit_length(features), labels)
    ours = measure(features, labels).discriminant()(features).argmax(1)
    assert (ours == theirs.predict(unit_length(features))).mean() > 0.998


@pytest.mark.parametrize("each", [1, 2, 5])
def test_a_few_images_in_many_features_give_a_usable_discriminant(each):
    features, labels = clusters(8, 20, 200)
    train = np.arange(len(labels)) % 20 < each
    readout = measure(features[train], labels[train]).discriminant()
    assert (readout(features).argmax(1) == labels).mean() > 0.95


def test_drawn_features_have_the_stored_statistics():
    features, labels = clusters(3, 500, 30)
    stored = measure(features, labels)
    again = measure(*stored.draw(2000))
    np.testing.assert_allclose(again.means, stored.means, atol=0.02)
    np.testing.assert_allclose(again.lengths, stored.lengths, rtol=1e-4)


def test_fixed_features_stay_and_their_covariance_follows_the_moving_ones():
    rng = np.random.default_rng(0)
    turn = np.eye(8)
    turn[3:, 3:] = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    old, labels = clusters(3, 50, 8)
    new = rng.normal(size=(2000, 8))
    carried = drift_compensation.compensate(measure(old, labels), new, new @ turn, fixed=3)
    truth = measure(old @ turn, labels)
    np.testing.assert_allclose(carried.means, truth.means, atol=1e-3)
    np.testing.assert_allclose(carried.covariance, truth.covariance, atol=1e-4)


def test_a_class_of_ten_images_holds_its_own_beside_five_thousand():
    rng, counts = np.random.default_rng(0), [10, 10, 5000]
    centres = 3 + 0.2 * rng.normal(size=(3, 400))
    labels, tested = np.repeat(range(3), counts), np.repeat(range(3), 300)
    known, unseen = (centres[each] + rng.normal(size=(len(each), 400)) for each in (labels, tested))
    answers = measure(known, labels).discriminant()(unseen).argmax(1)
    # Taken at face value, the small classes' means would be right about one time in four.
    assert min(Outcomes(tested, answers != tested, answers).by_group([1, 1, 1])) > 65
