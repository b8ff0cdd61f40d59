import numpy as np
import pytest

from adbic_runtime import Table
from adbic_runtime.table import shipped_tables
from support import adbic


@pytest.mark.parametrize("method", ["lwf", "lucir", "siw", "ftplus"])
@pytest.mark.parametrize("states", [5, 10, 20])
def test_each_shipped_table_says_how_it_was_made(method, states):
    facts = adbic("inspect", f"{method}_s{states}.npz", "--json").json
    assert (facts["method"], facts["recipe"], facts["backbone"]) == (method, "cpu", "small")
    assert (facts["floats"], facts["group_sizes"]) == (
        states * (states + 1) - 2,
        [100 // states] * states,
    )
    assert facts["references"] and all(
        each.startswith("Tiny-ImageNet") for each in facts["references"]
    )


def test_a_file_of_the_same_name_comes_before_a_shipped_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Table([1, 0, 1, 0]).save("lwf_s10.npz")
    assert (Table.load("lwf_s10.npz").states, Table.load("lwf_s10").states) == (2, 10)


@pytest.mark.parametrize("name", sorted(set(shipped_tables()) - {"ftplus_s20"}))
def test_each_shipped_table_takes_answers_from_the_newest_group(name):
    table = Table.load(name)
    scores = np.random.default_rng(0).normal(0, 3, (4000, table.states))
    before, after = (
        np.mean(each.argmax(1) == table.states - 1)
        for each in (scores, table.apply(scores, [1] * table.states))
    )
    assert after < 0.95 * before
