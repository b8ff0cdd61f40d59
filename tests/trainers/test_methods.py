"""Each method's defining formula, on a case worked by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from adbic_models.checkpoint import Checkpoint
from adbic_models.heads import LinearHead
from adbic_trainers.methods import method_class
from adbic_trainers.methods.base import State
from adbic_trainers.methods.lucir import less_forget
from adbic_trainers.methods.lwf import sigmoid_loss
from adbic_trainers.recipes import RECIPES, LearningRate, Schedule


def test_lwf_aims_old_outputs_at_the_old_sigmoid_and_new_ones_at_the_label():
    three = math.log(3)  # a sigmoid of 3/4
    loss = sigmoid_loss(
        torch.tensor([[three, three, 0]]), torch.tensor([1]), torch.tensor([[-three]])
    )
    old = -(0.25 * math.log(0.75) + 0.75 * math.log(0.25))
    assert loss.item() == pytest.approx(old - math.log(0.75) - math.log(0.5))


def test_lucir_weighs_the_turn_of_features_by_the_share_of_old_classes():
    loss = less_forget(torch.tensor([[3.0, 4.0]]), torch.tensor([[2.0, 0.0]]), old=8, new=2)
    assert loss.item() == pytest.approx(5 * 2 * (1 - 0.6))


def test_lucir_keeps_old_weights_while_fine_tuning_moves_them(work):
    for method, kept in [("lucir", True), ("ft", False)]:
        first, second = (Checkpoint.load(work / f"{method}{s}.pt").network.head for s in (1, 2))
        assert torch.equal(first.weights[0], second.weights[0]) == kept


def after_two_states(name):
    """Class 1 is learned as (1, 3) + 1 and then wrecked; class 2 is learned as (6, 2) + 0."""
    head, notes = LinearHead(2), {}
    for sizes, weights, biases in [([1], [[1, 3]], [1]), ([1, 1], [[-9, -9], [6, 2]], [-9, 0])]:
        head.grow(1)
        for index in range(len(sizes)):
            head.weights[index].data = torch.tensor([weights[index]]).float()
            head.biases[index].data = torch.tensor([biases[index]]).float()
        method = method_class(name)(State(SimpleNamespace(head=head), None, sizes, notes))
        method.after_state(np.array([[1, 0]], "f4"), np.array([len(sizes) - 1]))
    return method.readout()(np.array([[1, 4]], "f4"))[0].tolist()


def test_ft_reads_the_trained_head_and_ftplus_the_initial_weights():
    assert after_two_states("ft") == [-54, 14]
    assert after_two_states("ftplus") == [14, 14]


def test_siw_standardises_the_initial_weights_and_calibrates_by_state():
    # Standardised: (-1, 1) and (1, -1). Mean top scores: 2 at state 1, 6 at state 2.
    assert after_two_states("siw") == [(3 + 1) * 6 / 2, -3]


def test_the_paper_recipe_steps_down_where_the_thesis_says():
    rate = LearningRate(RECIPES["paper"].schedule("lucir", False, None), 160)
    assert [rate.step() for _ in range(160)] == pytest.approx(
        [0.1] * 80 + [0.01] * 40 + [0.001] * 40
    )


def test_a_plateau_lowers_the_rate():
    rate, seen = LearningRate(Schedule(9, 1.0, patience=2), 9), []
    for loss in (3, 2, 2, 2, 1):
        seen.append(rate.step())
        rate.end_epoch(loss)
    assert seen == [1, 1, 1, 1, 0.1]
