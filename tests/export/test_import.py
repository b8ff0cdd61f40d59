import runpy

import numpy as np
import onnx
import pytest
import timm
import torch
import torchvision
from safetensors.torch import save_file
from sklearn.datasets import load_digits
from torch import nn

from adbic_export.api import export_module
from adbic_export.storage import load
from adbic_models.backbones.architectures import build_backbone, timm_preprocessing
from adbic_runtime import Classifier, Table
from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_trainers.importing import import_model
from support import DATA, ROOT, adbic, needs_data, refused
from tool_files import FLOATS, MEAN, PIXELS, STD, recorded

RULE = "--size", 32, "--mean", "0.4,0.5,0.6", "--std", "0.2,0.3,0.25"
TINY = "test_convnext.r160_in1k"


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    (tmp_path / "names.txt").write_text("a\nb\nc\nd\ne\n")


def imported(source, *options):
    adbic("import", source, "--out", "m.pt", "--classes", "names.txt", *RULE, *options)
    adbic("export", "--model", "m.pt")
    return Classifier("m.onnx")


def assert_scores(model, expected):
    got = [each.scores for each in model.predict_many(PIXELS)]
    np.testing.assert_allclose(got, expected.detach(), atol=1e-4)


def scores_of(checkpoint, pixels):
    return checkpoint.head.readout(
        checkpoint.backbone.network.features(pixels.__getitem__, len(pixels))
    )


def prefixed(prefix, module):
    return {prefix + key: each for key, each in module.state_dict().items()}


def test_torchvision_under_wrappers(here):
    model = torchvision.models.mobilenet_v3_small(num_classes=5).eval()
    torch.save({"state_dict": prefixed("_orig_mod.module.", model), "epoch": 3}, "f.pt")
    ours = imported("f.pt", "--tool", "torchvision", "--backbone", "torchvision:mobilenet_v3_small")
    assert_scores(ours, model(FLOATS))


def test_timm_in_safetensors(here):
    model = timm.create_model(TINY, num_classes=5).eval()
    save_file(model.state_dict(), "f.safetensors")
    ours = imported("f.safetensors", "--tool", "timm", "--backbone", TINY)
    assert_scores(ours, model(FLOATS))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "backbone", "wrapper"),
    [
        ("facil-resnet32", "resnet32", None),
        ("facil-lucir", "resnet32", None),
        ("pycil-resnet32", "resnet32-plain", "model_state_dict"),
        ("pycil-cosine", "resnet32", "model_state_dict"),
        ("pycil-resnet18", "resnet18-32", "model_state_dict"),
        ("mammoth-resnet18", "resnet18-32", "model"),
        ("avalanche-slim", "resnet18-slim", None),
        ("avalanche-resnet32", "resnet32", None),
    ],
)
def test_each_tools_own_keys_give_its_own_scores(here, layout, backbone, wrapper):
    tool, (weights, scores) = layout.split("-")[0], recorded(layout)
    torch.save({wrapper: weights, "tasks": 1} if wrapper else weights, "f.pt")
    # FACIL's heads give the groups. Mammoth and Avalanche keep rows for classes still to come.
    groups = {"facil": None, "pycil": [3, 2]}.get(tool, [2, 1])
    columns = {"mammoth": [0, 1, 2], "avalanche": [4, 0, 2]}.get(tool, range(5))
    how = {"tool": tool, "backbone": backbone, "order": [4, 0, 2, 1, 3], "groups": groups}
    rule = Preprocessing(32, 32, mean=MEAN, std=STD)
    import_model("f.pt", "m.pt", classes=list("abcde"), preprocessing=rule, **how)
    ours = load("m.pt")
    assert (ours.class_names, ours.group_sizes) == (list("eacbd")[: len(columns)], groups or [3, 2])
    np.testing.assert_allclose(scores_of(ours, PIXELS), scores[:, columns], atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("transform", "auxiliary"), [(True, False), (False, True)])
def test_googlenet_with_or_without_its_input_transform_and_training_heads(
    here, transform, auxiliary
):
    how = {"transform_input": transform, "aux_logits": auxiliary, "init_weights": False}
    model = torchvision.models.googlenet(num_classes=5, **how).eval()
    for layer in model.modules():  # Else the input fades away before the last layer.
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    torch.save(model.state_dict(), "f.pt")
    how = "--tool", "torchvision", "--backbone", "torchvision:googlenet", "--classes", "names.txt"
    adbic("import", "f.pt", "--out", "m.pt", *how, *RULE, *["--no-transform-input"][transform:])
    got = scores_of(load("m.pt"), PIXELS)
    np.testing.assert_allclose(got, model(FLOATS).detach(), atol=1e-4)


def test_pooling_to_a_fixed_grid_exports_as_alexnet_needs(here):
    body = nn.Sequential(nn.Conv2d(3, 2, 3), nn.AdaptiveAvgPool2d(6), nn.Flatten()).eval()
    head = nn.Linear(72, 2)
    export_module(body, head, [["a", "b"]], Preprocessing(32, 32, mean=MEAN, std=STD), "m.onnx")
    assert_scores(Classifier("m.onnx"), head(body(FLOATS)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("convnext_tiny.fb_in22k_ft_in1k_384", (384, 384, "squash")),
        ("eva02_base_patch14_448.mim_in22k_ft_in22k_in1k", (448, 448, "squash")),
        ("volo_d5_512.sail_in1k", (512, 445, "center")),
    ],
)
def test_the_timm_preset_is_what_timm_evaluates_with(name, expected):
    rule = timm_preprocessing(name)
    assert (rule.size, rule.resize, rule.crop_mode) == expected


@pytest.mark.parametrize("classes", [0, 7])
def test_weights_may_have_a_head_of_any_size(here, classes):
    model = timm.create_model(TINY, num_classes=classes).eval()
    save_file(model.state_dict(), "f.safetensors")
    ours, _ = build_backbone(TINY, pretrained="f.safetensors")
    model.reset_classifier(0)
    torch.testing.assert_close(ours.eval()(FLOATS), model(FLOATS))
    if classes:
        command = "export", "--backbone", TINY, "--weights", "f.safetensors"
        refused(*command, says=["f.safetensors", "7 classes", "adbic import"])


def test_weights_that_only_a_branch_reads_are_kept(here):
    source = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        classifier (float[N, 3, 32, 32] x) => (float[N, 5] y)
        <bool yes = {1}, float[3, 5] w = {1, 2, 3, 4, 5, 0, 1, 0, 1, 0, 5, 0, 0, 0, 1}> {
            pooled = ReduceMean <axes = [2, 3], keepdims = 0> (x)
            y = If (yes) <
                then_branch = first () => (float[N, 5] a) { a = MatMul (pooled, w) },
                else_branch = second () => (float[N, 5] b) { b = MatMul (pooled, w) }>
        }""")
    onnx.save(source, "f.onnx")
    adbic("import", "f.onnx", "--out", "m.onnx", "--classes", "names.txt", *RULE)
    weight = torch.tensor(onnx.numpy_helper.to_array(source.graph.initializer[1]))
    assert_scores(Classifier("m.onnx"), FLOATS.mean((2, 3)) @ weight)


def test_nothing_is_guessed_and_nothing_is_unpickled(here):
    torch.save({"model_state_dict": recorded("pycil-cosine")[0]}, "f")
    options = {
        "--backbone": ["--backbone", "resnet32"],
        "--classes": ["--classes", "names.txt"],
        "--order": ["--order", "pycil"],
        "--groups": ["--groups", "3,2"],
        "--preset": ["--preset", "pycil-cifar100"],
    }
    command = ["import", "f", "--out", "m.pt", "--tool", "pycil"]
    for missing in options:
        rest = [word for key, words in options.items() if key != missing for word in words]
        refused(*command, *rest, says=["f: ", missing])
    command += [word for words in options.values() for word in words]
    refused(*command, "--backbone", "resnet32-plain", says=["cosine head"])
    refused(*command, "--groups", "2,2", says=["5 classes, not 4"])
    adbic(*command)
    torch.save({"model_state_dict": recorded("pycil-resnet32")[0]}, "f")
    refused(*command, "--out", "x.pt", says=["not a resnet32:", "downsample"])
    torch.save(nn.Linear(2, 2), "f")
    refused(*command, "--out", "x.pt", says=["torch.save(model.state_dict()"])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("tail", "softmax", "folds"),
    [
        (lambda: [nn.Flatten(), nn.Linear(4, 5)], False, True),
        (lambda: [nn.Flatten(), nn.Linear(4, 5)], True, True),
        (lambda: [nn.Conv2d(4, 5, 1)], False, False),
    ],
)
def test_any_onnx_classifier_is_corrected_and_served(here, tail, softmax, folds):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), *tail()).eval()
    saved = nn.Sequential(model, nn.Softmax(1)) if softmax else model
    torch.onnx.export(saved, (FLOATS[:1],), "f.onnx", dynamo=False, input_names=["image"])
    Table([2, 1, 0.5, -1]).save("t.npz")
    command = "import", "f.onnx", "--classes", "names.txt", "--groups", "3,2", *RULE, "--out"
    adbic(*command, "raw.onnx")
    adbic(*command, "m.onnx", "--params", "t.npz")
    expected = model(FLOATS).flatten(1) * torch.tensor([2, 2, 2, 0.5, 0.5])
    expected += torch.tensor([1, 1, 1, -1, -1])
    assert_scores(Classifier("m.onnx"), expected)
    assert_scores(Classifier("raw.onnx", "t.npz"), expected)
    assert (len(onnx.load("m.onnx").graph.node) == len(onnx.load("raw.onnx").graph.node)) == folds
    refused(*command, "x.onnx", "--groups", "2,2", says=["f.onnx", "5 classes, not 4"])
    refused(*command, "x.onnx", "--mean", "124,116,104", says=["divide", "by 255"])
    refused(*command, "x.onnx", "--std", "58,57,57", says=["divide", "by 255"])


@needs_data
def test_the_authors_own_table_files_give_the_published_table(tmp_path):
    folder = DATA / "lucir-cifar100"
    adbic("import", folder / "published_table_ckpt", "--out", tmp_path / "t.npz")
    ours, theirs = Table.load(tmp_path / "t.npz"), Table.load(folder / "published_table.npz")
    np.testing.assert_array_equal(ours.values, theirs.values)


def test_the_own_loop_example_recovers_what_its_head_forgot(here):
    runpy.run_path(ROOT / "examples/own_loop.py")
    digits = load_digits()
    answers = Classifier("digits.onnx").predict_many(
        list((digits.images[::5] * 255 / 16).astype("u1"))
    )
    accuracy = 100 * np.mean([int(each.label) for each in answers] == digits.target[::5])
    assert accuracy > max(85, adbic("eval", "scores.npz", "--json").json["mean_accuracy"] + 10)
