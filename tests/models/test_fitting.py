import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbic_models.corrections.fitting import fit_row, fit_table
from adbic_models.corrections.scores import Scores
from adbic_runtime import Table
from adbic_runtime.scoring.metrics import softmax
from support import DATA, adbic, needs_data, refused

SIZES = [3, 2, 4]


def distorted(row, images, seed=0, sizes=SIZES):
    """Scores whose true log-odds are those that `row` gives, with labels drawn from them."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (images, sum(sizes)))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    alpha, beta = np.repeat(row, sizes, 0).T
    return ((logits - beta) / alpha).astype("f4"), labels


def scores_of(states, seed, **metadata):
    rows = np.array([[2, 1], [1, 0], [0.5, -1]])
    parts = [distorted(rows[:s], 200, seed, SIZES[:s]) for s in range(1, states + 1)]
    return Scores(*map(list, zip(*parts, strict=True)), metadata)


@pytest.mark.parametrize(
    ("layer", "row"),
    [("adbic", [[2, 1], [1, 0.5], [0.5, -1.5]]), ("bic", [[1, 0], [1, 0], [0.4, -2]])],
)
def test_likelihood_recovers_a_known_distortion(layer, row):
    fitted = fit_row(*distorted(row, 20_000), SIZES, layer, "likelihood")
    np.testing.assert_allclose(fitted, row, atol=0.03, rtol=0.06)


@given(st.integers(0, 999), st.sampled_from([0.01, 1, 100]))
def test_no_nearby_row_is_likelier_than_the_fitted_one(seed, scale):
    scores, labels = distorted(np.array([[2, 1], [1, 0], [0.5, -1]]) * [scale, 1], 300, seed)

    def loss(row):
        alpha, beta = np.repeat(row, SIZES, 0).T
        return -np.log(softmax(scores * alpha + beta)[np.arange(300), labels]).mean()

    fitted = fit_row(scores, labels, SIZES, "adbic", "likelihood")
    nudges = np.random.default_rng(seed).normal(0, 0.02, (5, 3, 2)) * [scale, 1]
    assert all(loss(fitted) < loss(fitted + nudge) + 1e-4 for nudge in nudges)


@pytest.mark.parametrize("layer", ["adbic", "bic"])
@pytest.mark.parametrize("objective", ["accuracy", "likelihood", "paper"])
def test_every_objective_undoes_a_bias_to_new_classes(layer, objective):
    bias = [[1, 0], [1, 0], [0.5, -1.5]]
    row = fit_row(*distorted(bias, 600), SIZES, layer, objective)
    scores, labels = distorted(bias, 3000, seed=1)
    alpha, beta = np.repeat(row, SIZES, 0).T
    gain = ((scores * alpha + beta).argmax(1) == labels).mean() - (
        scores.argmax(1) == labels
    ).mean()
    assert gain > 0.08
    assert (row[:2].tolist() == [[1, 0], [1, 0]]) == (layer == "bic")


@pytest.mark.parametrize("objective", ["accuracy", "likelihood"])
@pytest.mark.parametrize("scores", [np.eye(9) * 50, np.zeros((9, 9))])
def test_perfect_and_useless_scores_give_finite_rows(objective, scores):
    assert np.isfinite(fit_row(scores.astype("f4"), np.arange(9), SIZES, "adbic", objective)).all()


def test_several_files_are_fitted_each_and_averaged(tmp_path):
    references = [scores_of(3, seed, method="ft") for seed in (1, 2)]
    for index, each in enumerate(references):
        each.save(tmp_path / f"{index}.npz")
    adbic("fit", tmp_path / "0.npz", tmp_path / "1.npz", "--out", tmp_path / "t.npz")
    table = Table.load(tmp_path / "t.npz")
    first, second = (fit_table(each).values for each in references)
    np.testing.assert_allclose(table.values, (first + second) / 2, atol=1e-6)
    assert table.values.size == 3 * 4 - 2
    assert (table.metadata["method"], table.metadata["references"]) == ("ft", ["0.npz", "1.npz"])


def test_references_that_do_not_belong_together_are_refused(tmp_path):
    a, b, out = tmp_path / "a.npz", tmp_path / "b.npz", tmp_path / "t.npz"
    scores_of(3, 0, method="ft").save(a)
    for other, cause in [
        (scores_of(2, 0, method="ft"), "has 2 states"),
        (scores_of(3, 0, method="lwf"), "its method is lwf"),
        (scores_of(1, 0), "one state"),
    ]:
        other.save(b)
        refused("fit", a, b, "--out", out, says=["b.npz", cause])
    refused("fit", a, "--out", a, says=["a.npz", "also an input"])


@needs_data
@pytest.mark.parametrize(("objective", "least"), [("accuracy", 42.9), ("likelihood", 39.9)])
def test_a_table_fitted_on_real_validation_scores_lifts_the_test(tmp_path, objective, least):
    folder, table = DATA / "lucir-cifar100", tmp_path / "t.npz"
    adbic("fit", folder / "val.npz", "--out", table, "--objective", objective)
    report = adbic("eval", folder / "test.npz", "--params", table, "--json").json
    assert report["mean_accuracy"] >= least


@pytest.mark.parametrize("layer", ["adbic", "bic"])
def test_shrinkage_runs_from_the_fit_to_a_table_that_changes_no_answer(layer):
    scores = scores_of(3, 0)
    fitted, half, neutral = (fit_table(scores, layer, "likelihood", each) for each in (0, 0.5, 1))
    np.testing.assert_allclose(half.values, (fitted.values + neutral.values) / 2, atol=1e-6)
    assert (scores.corrected(neutral).scores[2].argmax(1) == scores.scores[2].argmax(1)).all()
