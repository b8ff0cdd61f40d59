import numpy as np
import pytest

from adbic_models.corrections.scores import gap_to_joint, incremental_mean
from adbic_runtime.scoring.metrics import Outcomes


def test_top_k_groups_and_ties():
    scores = np.array([[3.0, 2, 1], [3, 2, 1], [1, 1, 0], [1, 1, 0]])
    outcomes = Outcomes.of(scores, np.array([0, 2, 0, 1]))
    assert [outcomes.accuracy(k) for k in (1, 2, 5)] == [50, 75, 100]
    assert outcomes.by_group([2, 1, 4]) == [pytest.approx(200 / 3), 0, None]


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    scores = np.log([[0.9, 0.1]] * 4 + [[0.55, 0.45]] * 4)
    labels = np.array([0, 0, 1, 1, 0, 0, 0, 1])
    assert Outcomes.of(scores, labels).calibration_error() == pytest.approx((40 + 20) / 2)


def test_the_mean_leaves_out_state_1():
    assert incremental_mean([90, 50, 30]) == 40
    assert incremental_mean([90]) == 90


def test_the_gap_to_joint_is_in_units_of_joints_own_error():
    assert gap_to_joint([50, 70], [75, 90]) == pytest.approx((-1 - 2) / 2)
    assert gap_to_joint([50], [100]) is None
