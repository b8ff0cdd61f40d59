import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from adbic_models.corrections.own_table import MOST_SCORES, Drawn
from adbic_models.heads.statistics import Statistics
from adbic_models.readout import Readout, unit_length


def statistics(classes):
    means = unit_length(np.random.default_rng(0).normal(size=(classes, 16)).astype("f4"))
    return Statistics(
        np.full(classes, 9), means, np.eye(16, dtype="f4") / 50, np.ones(classes, "f4")
    )


def test_many_classes_draw_no_more_scores_than_few_and_leave_no_group_out():
    sizes = [9000, 1, 999]
    drawn = Drawn.of(statistics(10_000), sizes)
    assert len(drawn.classes) * sum(drawn.widths) <= MOST_SCORES
    assert set(np.searchsorted(np.cumsum(sizes), drawn.classes, "right")) == {0, 1, 2}


@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.integers(0, 99))
def test_keeping_each_groups_highest_scores_changes_no_answer_under_any_table(sizes, seed):
    known, rng = statistics(sum(sizes)), np.random.default_rng(seed)
    features, classes = known.draw(20)
    readout, widths = Readout(known.means, np.zeros(sum(sizes), "f4")), [min(3, n) for n in sizes]
    alpha, beta = rng.uniform(0.5, 2, len(sizes)), rng.normal(0, 0.3, len(sizes))

    def right(scores, labels, counts):
        return (scores * np.repeat(alpha, counts) + np.repeat(beta, counts)).argmax(1) == labels

    kept = Drawn(features, classes, sizes, widths).scores(readout)
    assert (right(*kept, widths) == right(readout(features), classes, sizes)).all()
