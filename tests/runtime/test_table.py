import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbic_models.corrections.scores import Scores
from adbic_runtime import AdbicError, Table
from support import DATA, adbic, needs_data, refused


def test_a_row_is_applied_group_by_group():
    table = Table([9, 9, 9, 9, 2, 1, 3, 0, 0.5, -1])
    assert table.apply([[1, 2, 3, 4]], [2, 1, 1]).tolist() == [[3, 5, 9, 1]]
    assert table.apply([1.5, 2], [2]).tolist() == [1.5, 2]


@given(st.lists(st.integers(1, 4), min_size=2, max_size=7), st.integers(0, 99))
def test_apply_matches_a_plain_walk_through_the_values(sizes, seed):
    rng = np.random.default_rng(seed)
    values, scores = rng.normal(size=7 * 8 - 2).astype("f4"), rng.normal(size=sum(sizes))
    pairs = iter(values.reshape(-1, 2))
    stored = {(s, k): next(pairs) for s in range(2, 8) for k in range(s)}
    groups = [k for k, size in enumerate(sizes) for _ in range(size)]
    expected = [stored[len(sizes), k] @ [x, 1] for k, x in zip(groups, scores, strict=True)]
    np.testing.assert_allclose(Table(values).apply(scores, sizes), expected, atol=1e-6)


@given(st.integers(0, 120))
def test_only_lengths_of_whole_states_are_tables(length):
    states = {s * (s + 1) - 2: s for s in range(2, 12)}
    if length in states:
        assert Table(np.ones(length)).states == states[length]
    else:
        with pytest.raises(AdbicError, match="no number of states"):
            Table(np.ones(length))


def test_a_table_survives_saving_under_exactly_its_name(tmp_path):
    Table([1, 2, 3, 4], {"method": "lwf"}).save(tmp_path / "plain")
    loaded = Table.load(tmp_path / "plain")
    assert (loaded.values.tolist(), loaded.metadata) == ([1, 2, 3, 4], {"method": "lwf"})
    assert np.load(tmp_path / "plain")["values"].dtype == np.float32


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"values": np.ones(5)}, "5 values fit no number of states"),
        ({"values": np.array([1, np.nan, 1, 0])}, "NaN"),
        ({"values": np.array([1, 1e300, 1, 0])}, "infinite"),
        ({"values": np.ones((2, 2))}, "flat list"),
        ({"values": np.array([print] * 4)}, "not an adBiC table"),
        ({"other": np.ones(4)}, "no 'values'"),
        ({"values": np.ones(4), "format_version": 7}, "format version 7 is newer"),
    ],
)
def test_bad_tables_are_refused(tmp_path, arrays, cause):
    np.savez(tmp_path / "bad.npz", **arrays)
    refused("inspect", tmp_path / "bad.npz", says=["bad.npz", cause])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels_2": [0, 4]}, "between 0 and 3"),
        ({"labels_2": [0]}, "one integer for each row"),
        ({"scores_2": np.ones((2, 2))}, "with new classes"),
        ({"scores_2": np.full((2, 4), np.nan)}, "NaN"),
        ({"scores_4": np.ones((2, 9))}, "no 'scores_3'"),
    ],
)
def test_bad_scores_are_refused(tmp_path, change, cause):
    good = {"scores_1": np.eye(2), "labels_1": [0, 1], "scores_2": np.eye(2, 4), "labels_2": [0, 3]}
    np.savez(tmp_path / "bad.npz", **good | change)
    refused("eval", tmp_path / "bad.npz", says=["bad.npz", cause])


def test_scores_refuse_a_table_for_another_method_or_fewer_states(tmp_path):
    widths, labels = (1, 2, 3), [np.zeros(1, int)] * 3
    Scores([np.ones((1, n)) for n in widths], labels, {"method": "ft"}).save(tmp_path / "s.npz")
    for table, cause in [
        (Table(np.ones(10), {"method": "lwf"}), "made for lwf"),
        (Table(np.ones(4)), "ends at state 2"),
    ]:
        table.save(tmp_path / "t.npz")
        refused("eval", tmp_path / "s.npz", "--params", tmp_path / "t.npz", says=["t.npz", cause])


@needs_data
def test_the_thesis_figures_are_reproduced():
    folder = DATA / "lucir-cifar100"
    table = folder / "published_table.npz"
    report = adbic("eval", folder / "test.npz", "--params", table, "--json").json
    assert round(report["raw_mean_accuracy"], 2) == 33.70
    assert round(report["mean_accuracy"], 2) == 42.19
    assert len(report["states"]) == 10
