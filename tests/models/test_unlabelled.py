import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbic_models.corrections.scores import Scores
from adbic_models.corrections.unlabelled import from_unlabelled, standardising
from adbic_runtime.errors import AdbicError
from support import DATA, adbic, needs_data, refused

SIZES = [10, 10, 10]
AGE = np.repeat([0, 1, 2], 10)
POOLS = {
    "even": np.arange(30),
    "newest": np.arange(20, 30),
    "oldest": np.arange(10),
    "one class": [25],
    "by rank": np.repeat(np.arange(30)[::-1], 30 // np.arange(1, 31)),
}
BIASES = {
    "higher": lambda scores: scores + 2.5 * AGE,
    "wider": lambda scores: (scores - 1) * 1.45**AGE,
}


def unbiased(classes, seed, count=600, signal=3):
    rng = np.random.default_rng(seed)
    labels = rng.choice(classes, count)
    return rng.normal(size=(count, 30)) + signal * np.eye(30)[labels], labels


def accuracy(scores, labels):
    return 100 * (scores.argmax(1) == labels).mean()


@pytest.mark.parametrize("pool", POOLS)
@given(st.integers(0, 10_000), st.sampled_from([20, 100, 600]), st.floats(1, 8))
def test_a_model_with_no_bias_is_left_alone(pool, seed, count, signal):
    assert from_unlabelled(unbiased(POOLS[pool], seed, count, signal)[0], SIZES, True) is None


@pytest.mark.parametrize(
    ("bias", "pool"), [*(("higher", pool) for pool in POOLS), ("wider", "even")]
)
def test_a_bias_is_found_and_most_of_its_cost_is_undone(bias, pool):
    fair, labels = unbiased(POOLS["even"], 0, 6000)
    raw = BIASES[bias](fair)
    change = from_unlabelled(BIASES[bias](unbiased(POOLS[pool], 1)[0]), SIZES, True)
    cost = accuracy(fair, labels) - accuracy(raw, labels)
    assert cost > 3 and accuracy(change(raw), labels) > accuracy(fair, labels) - cost / 2


def test_groups_of_unlike_subjects_are_not_taken_for_a_bias():
    """Flowers first and then tools: on any image, all of its own subject's classes score high."""
    scores, labels = unbiased([*range(20), *np.repeat(range(20, 30), 8)], 0)
    scores += 4 * ((AGE == 2) == (labels[:, None] >= 20))
    assert from_unlabelled(scores, SIZES, True) is None


@pytest.mark.parametrize("pool", ["oldest", "newest", "by rank"])
def test_a_slight_bias_is_not_corrected_from_lopsided_images(pool):
    assert from_unlabelled(BIASES["wider"](unbiased(POOLS[pool], 0)[0]), SIZES, True) is None


def test_groups_with_a_softmax_each_are_corrected_only_if_their_scales_differ():
    def apart(scores):
        return scores - scores.reshape(-1, 3, 10).mean(2)[:, AGE]

    scales = np.array([1.5, 1, 2.5])[AGE]
    pool, (fair, labels) = apart(unbiased(POOLS["newest"], 1)[0]), unbiased(POOLS["even"], 0, 3000)
    assert from_unlabelled(pool, SIZES, True) is None
    raw, change = apart(fair) * scales, from_unlabelled(pool * scales, SIZES, True)
    assert accuracy(change(raw), labels) > accuracy(raw, labels) + 10


def test_old_classes_that_are_forgotten_are_not_raised():
    scores, _ = unbiased(POOLS["even"], 0)
    scores[:, :20] = np.random.default_rng(1).normal(-6, 0.3, (600, 20))
    assert from_unlabelled(scores, SIZES, True) is None


@given(st.lists(st.integers(1, 5), min_size=2, max_size=5), st.integers(0, 100))
def test_no_shift_of_a_group_nor_scale_of_all_changes_the_result(sizes, seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=(40, sum(sizes))) + rng.normal(size=(40, 1))
    moved = 7 * scores + np.repeat(rng.normal(0, 10, len(sizes)), sizes)
    expected = standardising(scores, sizes)(scores)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(standardising(moved, sizes)(moved), expected, atol=1e-6)


def test_what_a_group_does_in_unison_is_damped():
    fair, labels = unbiased(POOLS["even"], 0, 3000)
    noisy = fair + np.random.default_rng(1).normal(0, 3, (3000, 3))[:, AGE]
    assert accuracy(standardising(noisy, SIZES)(noisy), labels) > accuracy(noisy, labels) + 25


def test_copies_of_a_few_images_are_too_few():
    with pytest.raises(AdbicError, match=r"different images.*has 5"):
        from_unlabelled(np.tile(unbiased([1], 0, 5)[0], (50, 1)), SIZES, True)


def test_eval_reads_no_labels_of_the_pool_and_names_one_that_does_not_fit(tmp_path):
    scored, pool = tmp_path / "scores.npz", tmp_path / "pool.npz"
    states = [unbiased(np.arange(classes), 0) for classes in (10, 20, 30)]
    raw = [BIASES["higher"](each)[:, : 10 * n] for n, (each, _) in enumerate(states, 1)]
    Scores(raw, [labels for _, labels in states]).save(scored)
    others = BIASES["higher"](unbiased(np.arange(20), 1)[0])
    np.savez(pool, scores_2=others[:, :20], scores_3=others)
    report = adbic("eval", scored, "--unlabelled", pool, "--json").json
    assert report["correction"] == "unlabelled"
    assert report["mean_accuracy"] > report["raw_mean_accuracy"] + 15
    refused("eval", scored, "--unlabelled", pool, "--params", "lwf_s10", says=["give one"])
    np.savez(pool, scores_2=others, scores_3=others)
    refused("eval", scored, "--unlabelled", pool, says=[pool, "scores_2 of 20 columns"])


@needs_data
def test_the_authors_lucir_gains_more_than_from_their_table():
    scores = DATA / "lucir-cifar100"
    report = adbic("eval", scores / "test.npz", "--unlabelled", scores / "val.npz", "--json").json
    assert report["mean_accuracy"] >= 45
