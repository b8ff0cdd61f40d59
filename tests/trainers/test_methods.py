"""Each method's defining formula, on a case worked by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from adbic_export.storage import load
from adbic_models.backbones.network import LinearLayer
from adbic_models.heads.statistics import Statistics
from adbic_models.memory import Memory, choose_exemplars, herd
from adbic_trainers.methods.anchored import turned
from adbic_trainers.methods.base import softened_loss
from adbic_trainers.methods.deesil import one_against_the_rest
from adbic_trainers.methods.lucir import less_forget, margin_loss
from adbic_trainers.methods.lwf import sigmoid_loss
from adbic_trainers.methods.registry import method_named
from adbic_trainers.methods.remind import Quantiser
from adbic_trainers.methods.state import State
from adbic_trainers.settings import Settings
from adbic_trainers.training.recipes import LearningRate, Schedule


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
        first, second = (load(work / f"{method}{s}.pt").backbone.network.head for s in (1, 2))
        assert torch.equal(first.weights[0], second.weights[0]) == kept


def after_two_states(name):
    """Class 1 is learned as (1, 3) + 1 and then wrecked; class 2 is learned as (6, 2) + 0."""
    head, notes = LinearLayer(2), ({}, {})
    for sizes, weights, biases in [([1], [[1, 3]], [1]), ([1, 1], [[-9, -9], [6, 2]], [-9, 0])]:
        head.grow(1)
        for index in range(len(sizes)):
            head.weights[index].data = torch.tensor([weights[index]]).float()
            head.biases[index].data = torch.tensor([biases[index]]).float()
        method = method_named(name).start(State(SimpleNamespace(head=head), None, sizes, *notes))
        method.after_state(np.array([[1, 0]], "f4"), np.array([len(sizes) - 1]))
    return method.readout()(np.array([[1, 4]], "f4"))[0].tolist()


def test_ft_reads_the_trained_head_and_ftplus_the_initial_weights():
    assert after_two_states("ft") == [-54, 14]
    assert after_two_states("ftplus") == [14, 14]


def test_siw_standardises_the_initial_weights_and_calibrates_by_state():
    # Standardised: (-1, 1) and (1, -1). Mean top scores: 2 at state 1, 6 at state 2.
    assert after_two_states("siw") == [(3 + 1) * 6 / 2, -3]


def test_plug_ins_stack_in_one_order_on_fine_tuning_and_on_lwf():
    assert method_named("ft+mc+L2+init").name == "ft+init+l2+mc"
    assert method_named("lwf+mc+std+init").name == "lwf+siw"
    assert after_two_states("ft+init") == after_two_states("ftplus")
    assert after_two_states("lwf+siw") == after_two_states("siw")
    first, second = 13 / math.sqrt(10) + 1, 14 / math.sqrt(40)
    assert after_two_states("ft+init+l2") == pytest.approx([first, second])
    assert after_two_states("ft+init+l2+mc") == pytest.approx([first * 6 / 2, second])


def method_with(name, sizes, weight, exemplars=None, **notes):
    """A method whose features are its input, under a linear head of these weights."""
    head = LinearLayer(len(weight[0]))
    head.grow(sum(sizes))
    head.weights[0].data = torch.tensor(weight).float()
    network = SimpleNamespace(head=head, scores=head, features=lambda at, n: at(np.arange(n)))
    notes = {key: np.array(each, "f4") for key, each in notes.items()}
    by_state = {key: notes.pop(key) for key in list(notes) if key.startswith("mean_top")}
    memory = exemplars and Memory(
        9, "herding", np.array(exemplars[0], "f4"), np.array(exemplars[1])
    )
    return method_named(name).start(State(network, network, sizes, notes, by_state, memory=memory))


def test_distillation_softens_both_sides_and_leaves_new_classes_out():
    nine = math.log(9)  # softened: odds of 3 to 1
    loss = softened_loss(torch.tensor([[nine, 0, 50]]), torch.tensor([[0, nine]]))
    assert loss.item() == pytest.approx(-(0.25 * math.log(0.75) + 0.75 * math.log(0.25)))


def test_icarl_adds_distillation_and_bic_blends_it_after_correcting_the_teacher():
    pixels, label = torch.zeros(1, 3), torch.tensor([2])
    teacher = SimpleNamespace(scores=lambda pixels: torch.zeros(1, 2))
    icarl = method_with("icarl", [2, 1], np.eye(3))
    bic = method_with("bic", [1, 1, 1], np.eye(3), bic=[[1, 0], [1, math.log(9)]])
    icarl.state.teacher = bic.state.teacher = teacher
    assert icarl.loss(pixels, label).item() == pytest.approx(math.log(3) + math.log(2))
    pixels[0, 0] = math.log(9)
    distilled = -(0.25 * math.log(0.75) + 0.75 * math.log(0.25))
    assert bic.loss(pixels, label).item() == pytest.approx(2 / 3 * distilled + math.log(11) / 3)


def test_bic_fits_only_the_new_group_to_its_validation_odds():
    # The new class scores 0 or 1, and is right one time in four, or three times.
    features, labels = (
        np.array([[0, 0]] * 4 + [[0, 1]] * 4, "f4"),
        np.array([0, 0, 0, 1, 0, 1, 1, 1]),
    )
    bic = method_with("bic", [1, 1], np.eye(2))
    bic.validation = lambda labels: np.ones(8, bool)
    bic.after_state(features, labels)
    scores = bic.readout()(np.array([[5, 0], [5, 1]], "f4"))
    np.testing.assert_allclose(scores, [[5, -math.log(3)], [5, math.log(3)]], atol=1e-3)


def test_herding_balances_where_the_nearest_to_the_mean_would_not():
    angles = np.radians([20, 22, -30, 24, -34])  # At 0.8: after 20 comes -30, not 22.
    assert herd(np.stack([np.cos(angles), np.sin(angles)], 1), 2).tolist() == [0, 2]


@given(st.integers(0, 99))
def test_herding_is_equation_2_spelled_out(seed):
    features = np.random.default_rng(seed).normal(1, 1, (12, 5))
    unit, chosen = features / np.linalg.norm(features, axis=1, keepdims=True), []
    for _ in range(6):
        gaps = {
            index: np.linalg.norm(unit.mean(0) - unit[[*chosen, index]].mean(0))
            for index in set(range(12)) - set(chosen)
        }
        chosen.append(min(gaps, key=gaps.get))
    assert herd(features, 6).tolist() == chosen


@pytest.mark.parametrize("selection", ["herding", "random"])
def test_a_memory_shrinks_to_each_classs_first_exemplars(selection):
    rng, labels = np.random.default_rng(0), np.array([1, 0, 1, 0, 1, 2, 1])
    chosen = choose_exemplars(rng.normal(size=(7, 4)), labels, 3, selection, rng)
    assert labels[chosen].tolist() == [0, 0, 1, 1, 1, 2] and len(set(chosen)) == 6
    memory = Memory(9, selection, chosen, labels[chosen])
    assert memory.trimmed(1).items.tolist() == chosen[[0, 2, 5]].tolist()


@pytest.mark.parametrize("name", ["icarl", "ft+nem"])
def test_the_nearest_exemplar_mean_wins(name):
    exemplars = [[9, 0], [0, 1], [0, -2]], [0, 0, 1]  # Means at 45 and -90 degrees.
    readout = method_with(name, [1, 1], np.zeros((2, 2)), exemplars).readout()
    angles = np.radians([-22, -23])
    assert readout(np.stack([np.cos(angles), np.sin(angles)], 1)).argmax(1).tolist() == [0, 1]


def test_lucirs_margin_counts_old_images_against_their_two_hardest_new_classes():
    cosines = torch.tensor([[0.6, 0.9, 0.3, -0.5, 0.0], [0, 0, 0.1, 0.9, 0.9]])
    assert margin_loss(cosines, torch.tensor([0, 2]), old=2).item() == pytest.approx((0.2 + 0) / 2)
    assert margin_loss(cosines, torch.tensor([3, 2]), old=2).item() == 0


def test_il2m_raises_old_classes_only_when_a_new_one_would_win():
    means = {"initial_probability": [0.9, 0.8], "probability": [0.3, 0.8]}
    il2m = method_with("il2m", [1, 1], np.eye(2), **means, mean_top_probability=[0.9, 0.6])
    scores = il2m.readout()(np.log([[0.4, 0.6], [0.7, 0.3]]))
    np.testing.assert_allclose(np.exp(scores), [[0.4 * 3 * 2 / 3, 0.6], [0.7, 0.3]], rtol=1e-5)


def test_fine_tuning_notes_each_classs_mean_probability():
    ft = method_with("ft", [1, 1], np.eye(2))
    ft.after_state(np.log([[0.2, 0.8], [0.4, 0.6], [0.1, 0.9]]), np.array([0, 0, 1]))
    assert ft.state.class_notes["probability"] == pytest.approx([0.3, 0.9])
    assert ft.state.state_notes["mean_top_probability"][-1] == pytest.approx(0.9)


def test_scail_scales_each_weight_by_its_rank():
    # Mean sizes by rank: (1.5, 4) when the old classes were learned, and (3, 12) now.
    initial = {"initial_weight": [[1, -3], [5, 2], [-12, 3]], "initial_bias": [0, 0, 0]}
    weight = method_with("scail", [2, 1], np.zeros((3, 2)), **initial).readout().weight
    assert weight.tolist() == [[2, -9], [15, 4], [-12, 3]]


def test_thresholding_divides_each_probability_by_its_classs_share():
    readout = method_with("ft+th", [1, 1], np.eye(2), images=[10, 40]).readout()
    np.testing.assert_allclose(np.exp(readout(np.log([[0.3, 0.7]]))), [[1.5, 0.875]], rtol=1e-5)


def test_adbic_on_the_memory_matches_the_odds_there():
    exemplars = [[0, 0]] * 4 + [[0, 1]] * 4 + [[1, 0]] * 10, [0, 0, 0, 1, 0, 1, 1, 1, *[0] * 9, 1]
    scores = method_with("ft+adbic", [1, 1], np.eye(2), exemplars).readout()(
        np.array([[0.0, 0], [0, 1], [1, 0]])
    )
    np.testing.assert_allclose(np.exp(np.diff(scores)).ravel(), [1 / 3, 3, 1 / 9], rtol=1e-2)


def test_deesil_finds_the_svm_of_two_opposite_points():
    # w^2 / 2 + 2 (1 - w)^2 is least at w = 0.8.
    machines = one_against_the_rest(np.array([[5.0, 0], [-1, 0]]), np.array([0, 1]), range(1, 2))
    np.testing.assert_allclose(machines, [[-0.8, 0, 0]], atol=1e-3)


def test_slda_weighs_each_direction_by_its_precision():
    means, counts = np.array([[1.0, 1], [-1, -1]]), np.array([10**6] * 2)
    readout = Statistics(counts, means, np.diag([1.0, 4]), np.ones(2), 1.0).discriminant()
    np.testing.assert_allclose(readout.weight, [[1, 0.25], [-1, -0.25]], atol=2e-3)


def test_remind_keeps_a_byte_for_eight_channels_and_recovers_few_vectors_exactly():
    maps = np.random.default_rng(0).normal(size=(4, 8, 8, 16)).astype("f4")
    quantiser = Quantiser(Quantiser.trained(maps).codebook)
    codes = quantiser.encode(maps)
    assert (codes.shape, codes.dtype) == ((4, 8, 8, 2), np.uint8)
    np.testing.assert_allclose(quantiser.decode(codes), maps, atol=1e-6)


def test_anchored_gives_each_turn_its_own_classes():
    image = torch.tensor([[1, 2], [3, 4]])[..., None]
    pixels, labels = turned(torch.stack([image] * 5), torch.tensor([0, 1, 0, 1, 1]), classes=2)
    assert pixels[:, 0, 0, 0].tolist() == [1, 2, 4, 3, 1]
    assert labels.tolist() == [0, 3, 4, 7, 1]


def test_the_paper_recipe_steps_down_where_the_thesis_says():
    rate = LearningRate(Settings("lucir", recipe="paper").schedule(first=False), 160)
    assert [rate.step() for _ in range(160)] == pytest.approx(
        [0.1] * 80 + [0.01] * 40 + [0.001] * 40
    )


def test_a_plateau_lowers_the_rate():
    rate, seen = LearningRate(Schedule(9, 1.0, patience=2), 9), []
    for loss in (3, 2, 2, 2, 1):
        seen.append(rate.step())
        rate.end_epoch(loss)
    assert seen == [1, 1, 1, 1, 0.1]
