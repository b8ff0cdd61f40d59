import numpy as np

from adbic_models.corrections.scores import Scores
from adbic_runtime import Table
from adbic_trainers.research.thesis import oracle, with_alpha_curve


def test_the_oracle_takes_the_best_reference_at_each_state():
    target = Scores([np.ones((1, n)) for n in (1, 2, 3)], [np.array([n]) for n in (0, 1, 0)])
    likes_old, likes_new = (
        Table([2, 0, 1, 0, 2, 0, 1, 0, 1, 0]),
        Table([1, 0, 2, 0, 1, 0, 1, 0, 2, 0]),
    )
    assert oracle(target, [likes_old, likes_new]).values.tolist() == [1, 0, 2, 0, 2, 0, 1, 0, 1, 0]


def test_curves_replace_the_alphas_and_keep_the_betas():
    table = Table([1, 5, 2, 6, 4, 7, 2, 8, 1, 9])
    np.testing.assert_allclose(with_alpha_curve(table, True).values, table.values, rtol=1e-5)
    line = with_alpha_curve(table, False).row(3)
    np.testing.assert_allclose(line, [[23 / 6, 7], [14 / 6, 8], [5 / 6, 9]], rtol=1e-5)
