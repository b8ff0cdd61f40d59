"""Pretrained backbones. Local random weights stand in for a download."""

import shutil

import numpy as np
import pytest
import timm
import torch
from onnx import numpy_helper
from torch import nn

from adbic_export.graph import int8
from adbic_export.graph.equalising import equalise
from adbic_export.storage import load
from adbic_export.tracing import backbone_graph
from adbic_models.backbones.architectures import preprocessing_of
from adbic_models.backbones.depths import Depths, members_of
from adbic_models.backbones.network import Network
from adbic_models.backbones.presets import DINOV2_S
from adbic_models.readout import unit_length
from adbic_runtime import Classifier
from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_runtime.imaging.reader import read_image
from adbic_runtime.serving.sessions import open_session
from adbic_trainers.dataset import are_photos
from adbic_trainers.settings import Settings
from adbic_trainers.training.backbone import held_out
from support import adbic, refused, write_classes

TINY = "test_resnet.r160_in1k"


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    weights = tmp_path_factory.mktemp("weights") / "weights.pth"
    torch.manual_seed(0)
    torch.save(timm.create_model(TINY).state_dict(), weights)
    return "--backbone", TINY, "--weights", weights


@pytest.mark.parametrize(
    ("given", "photos", "chosen"),
    [
        ({}, False, ("anchored", "small", "cpu")),
        ({}, True, ("frozen", "balanced", "pretrained")),
        ({"backbone": "fast"}, True, ("frozen", "fast", "pretrained")),
        ({"weights": "one.pth"}, True, ("frozen", DINOV2_S, "pretrained")),
        ({"method": "lucir"}, True, ("lucir", DINOV2_S, "pretrained")),
        ({"backbone": "small"}, True, ("anchored", "small", "cpu")),
        ({"backbone": TINY}, False, ("frozen", TINY, "pretrained")),
        ({"recipe": "paper"}, True, ("anchored", "resnet18-32", "paper")),
    ],
)
def test_defaults_follow_the_images_and_what_was_named(given, photos, chosen):
    settings = Settings.first(given, photos)
    assert (settings.method, settings.backbone, settings.recipe) == chosen


def test_photos_are_told_from_thumbnails(tmp_path):
    from PIL import Image

    for size, photo in [((64, 64), False), ((900, 40), False), ((160, 120), True)]:
        Image.new("RGB", size).save(tmp_path / "x.png")
        assert are_photos({"x": [tmp_path / "x.png"]}) == photo


def test_steps_and_later_images_give_the_model_of_learning_at_once(backbone, tmp_path):
    whole, steps = tmp_path / "whole.pt", tmp_path / "steps.pt"
    images = write_classes(tmp_path / "all", ["blue", "green", "red"], 6)
    adbic("train", images, "--out", whole, *backbone)
    later = tmp_path / "later"
    (later / "more/blue").mkdir(parents=True)
    shutil.move(images / "red", later / "new/red")
    for name in ("0.png", "1.png"):
        shutil.move(images / "blue" / name, later / "more/blue")
    adbic("train", images, "--out", steps, *backbone)
    for folder in ("new", "more"):
        adbic("train", later / folder, "--from", steps, "--out", steps)
    first, second = load(whole), load(steps)
    assert (second.group_sizes, second.head.statistics.counts.tolist()) == ([2, 1], [6, 6, 6])
    at_once, in_steps = (
        each.head.readout.weight * each.head.statistics.temperature for each in (first, second)
    )
    np.testing.assert_allclose(in_steps, at_once, atol=2e-3 * np.abs(at_once).max())


def test_a_pretrained_backbone_can_be_fine_tuned_and_exported(backbone, tmp_path):
    model = tmp_path / "m.pt"
    first = write_classes(tmp_path / "a", ["red", "blue"], 4)
    adbic("train", first, "--out", model, "--method", "lucir", "--epochs", 1, *backbone)
    second = write_classes(tmp_path / "b", ["pink"], 4)
    adbic("train", second, "--from", model, "--out", model, "--epochs", 1)
    adbic("export", "--model", model)
    assert Classifier(tmp_path / "m.onnx").info.preprocessing.size == 160


def test_wrong_weights_and_a_failed_download_say_what_to_do(work, tmp_path, monkeypatch):
    command = "train", work / "test", "--out", tmp_path / "m.pt", "--backbone", TINY
    refused(*command, "--weights", work / "ft1.pt", says=["ft1.pt", f"not weights for {TINY}"])
    refused(*command, "--weights", "gone.pth", says=["gone.pth", "No such file"])

    def offline(*args, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    refused(*command, says=[f"huggingface.co/timm/{TINY}", "--weights"])


def test_a_fifth_of_each_class_is_held_out_within_bounds():
    labels = np.repeat(np.arange(4), [2, 3, 10, 5000])
    assert np.bincount(labels[held_out(labels, 0)]).tolist() == [0, 1, 2, 20]


def test_training_reports_each_class_and_the_pair_that_it_confuses(backbone, tmp_path):
    images = write_classes(tmp_path / "a", ["red", "blue"], 30)
    shutil.copytree(write_classes(tmp_path / "b", ["red"], 30, seed=1) / "red", images / "twin")
    classes, pairs = adbic("train", images, "--out", tmp_path / "m.pt", *backbone).out.split(
        "\n\n"
    )[:2]
    assert ["blue", "30", "100.00"] in [row.split() for row in classes.splitlines()]
    assert set(pairs.splitlines()[1].split()[:2]) == {"red", "twin"}


def test_remind_freezes_all_below_a_transformers_last_block(tmp_path):
    name, model = "test_vit.r160_in1k", tmp_path / "m.pt"
    torch.save(timm.create_model(name).state_dict(), tmp_path / "w.pth")
    how = "--backbone", name, "--weights", tmp_path / "w.pth", "--method", "remind", "--memory", 3
    adbic(
        "train",
        write_classes(tmp_path / "a", ["red", "blue"], 4),
        "--out",
        model,
        "--epochs",
        1,
        *how,
    )
    before = load(model).backbone.network.backbone.state_dict()
    second = write_classes(tmp_path / "b", ["pink"], 4)
    adbic("train", second, "--from", model, "--out", model, "--epochs", 1)
    after = load(model).backbone.network.backbone.state_dict()
    moved = {key for key in before if not torch.equal(before[key], after[key])}
    assert moved and all(key.startswith(("blocks.5.", "norm.")) for key in moved)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("test_vit.r160_in1k", "MatMulInteger"), ("test_efficientnet.r160_in1k", "QuantizeLinear")],
)
def test_int8_suits_the_kind_of_backbone(name, kind):
    torch.manual_seed(0)
    network = Network(name, "linear", preprocessing_of(name))
    pixels = np.random.default_rng(0).integers(256, size=(4, 160, 160, 3), dtype="u1")
    quantised = int8.quantise(backbone_graph(network), pixels)
    kinds = [node.op_type for node in quantised.graph.node]
    assert kind in kinds and kinds.index("Conv") < kinds.index(kind)
    (features,) = open_session(quantised.SerializeToString(), 1).run(None, {"image": pixels})
    assert (unit_length(features) * unit_length(network.features(pixels.__getitem__, 4))).sum(
        1
    ).min() > 0.98


def test_evening_out_channels_changes_no_feature():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 1), nn.Hardswish(), nn.Conv2d(8, 8, 3, groups=8), nn.Conv2d(8, 8, 1)]
    layers += [nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8), nn.Flatten()]
    layers[2].weight.data[0] *= 50
    network = Network("custom", "linear", Preprocessing(5, 5), body=(nn.Sequential(*layers), 8))
    pixels = np.random.default_rng(0).integers(256, size=(4, 5, 5, 3), dtype="u1")
    body = backbone_graph(network)
    equalise(body.graph, set())
    (features,) = open_session(body.SerializeToString(), 1).run(None, {"image": pixels})
    np.testing.assert_allclose(features, network.features(pixels.__getitem__, 4), atol=1e-4)
    stored = next(each for each in body.graph.initializer if each.name == "backbone.2.weight")
    assert np.abs(numpy_helper.to_array(stored)).max() < 1


@pytest.mark.parametrize("name", ["fast", "balanced", "best", TINY])
def test_a_subject_at_the_edge_of_the_frame_is_seen(name):
    photo = np.zeros((90, 160, 3), "u1")
    photo[:, :10] = 255
    assert read_image(photo, preprocessing_of(name))[:, 0].min() == 255


def test_the_fast_choice_reads_every_layer_that_it_names():
    (member,) = members_of("fast")
    backbone = Depths([member])
    assert (backbone.members, backbone.num_features) == ([member], 16 + 24 + 40 + 672 + 960)


def test_int8_leaves_a_layer_with_huge_inputs_in_float():
    name, rule = "test_vit.r160_in1k", Preprocessing(32, 32)
    torch.manual_seed(0)
    network = Network(name, "linear", rule)
    pixels = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype="u1")

    def quantised_layers():
        nodes = int8.quantise(backbone_graph(network), pixels).graph.node
        return sum(node.op_type == "MatMulInteger" for node in nodes)

    def spike_one_token(_, inputs):
        return inputs[0] * torch.tensor([1000.0, 1, 1, 1, 1])[:, None]

    before = quantised_layers()
    network.backbone.blocks[2].mlp.fc2.register_forward_pre_hook(spike_one_token)
    assert quantised_layers() == before - 1
