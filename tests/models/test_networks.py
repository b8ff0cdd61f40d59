import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from adbic_export.storage import load, save
from adbic_models.backbones import winograd
from adbic_models.backbones.architectures import preprocessing_of, timm_preprocessing
from adbic_models.backbones.network import LAST_LAYERS, Network
from adbic_models.backbones.small import SmallNet
from adbic_models.checkpoint import _converted
from support import refused


@given(*[st.sampled_from([4, 8, 12])] * 2, *[st.integers(1, 5)] * 3)
def test_winograd_and_its_gradients_match_direct_convolution(height, width, batch, inputs, outputs):
    torch.manual_seed(0)
    maps = torch.randn(height, width, batch, inputs, requires_grad=True)
    weight = torch.randn(outputs, inputs, 3, 3, requires_grad=True)
    fast = winograd.convolve(maps, weight)
    direct = F.conv2d(maps.permute(2, 3, 0, 1), weight, padding=1).permute(2, 3, 0, 1)
    seed = torch.randn_like(direct)
    got, expected = ((y, *torch.autograd.grad(y, (maps, weight), seed)) for y in (fast, direct))
    torch.testing.assert_close(got, expected, atol=2e-4, rtol=1e-4)


def test_both_layouts_of_the_small_network_agree_in_training(monkeypatch):
    torch.manual_seed(0)
    network, images = SmallNet(), torch.randn(6, 3, 32, 32)
    monkeypatch.setattr(winograd, "suits", lambda maps: True)
    tiled = network(images)
    monkeypatch.setattr(winograd, "suits", lambda maps: False)
    torch.testing.assert_close(tiled, network(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", LAST_LAYERS)
def test_growing_a_head_keeps_the_old_scores_and_its_readout_matches(kind):
    head, features = LAST_LAYERS[kind](6), torch.randn(4, 6)
    head.grow(3)
    before = head(features)
    head.grow(2)
    torch.testing.assert_close(head(features)[:, :3], before)
    np.testing.assert_allclose(head.readout()(features.numpy()), head(features).detach(), atol=1e-5)


def test_a_cosine_head_scores_sigma_times_the_cosine():
    head = LAST_LAYERS["cosine"](2)
    head.grow(1)
    head.weights[0].data = torch.tensor([[6.0, 8.0]])
    assert head(torch.tensor([[2.0, 0.0]])).item() == pytest.approx(head.sigma.item() * 0.6)


@pytest.mark.parametrize(("name", "size"), [("resnet18-32", 32), ("resnet18-224", 224)])
def test_a_resnet_under_a_cosine_head_has_signed_features(name, size):
    network = Network(name, "cosine", preprocessing_of(name))
    network.backbone.layer4[-1].bn2.bias.data.fill_(-9)
    features = network(torch.randint(256, (2, size, size, 3), dtype=torch.uint8))
    assert features.shape == (2, 512) and features.min() < 0


def test_a_timm_backbone_brings_its_own_preprocessing():
    rule = timm_preprocessing("resnet18.a1_in1k")
    assert (rule.size, rule.resize, rule.interpolation) == (224, 235, "bicubic")


def test_a_checkpoint_round_trips_and_loads_without_code(work, tmp_path):
    save(load(work / "ft2.pt"), tmp_path / "copy.pt", overwrite=False)
    first, copy = (
        torch.load(p, weights_only=True) for p in (work / "ft2.pt", tmp_path / "copy.pt")
    )
    np.testing.assert_equal(
        *(_converted(e, torch.Tensor, torch.Tensor.numpy) for e in (copy, first))
    )


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_other_torch_files_are_refused_and_never_run(work, tmp_path):
    good, path = torch.load(work / "ft1.pt"), tmp_path / "m.pt"
    for stored, cause in [
        (Planted(tmp_path / "ran"), "pickled code"),
        ({"weight": torch.ones(1)}, "not an adbic checkpoint"),
        (good | {"format_version": 99}, "format version 99"),
        (good | {"backbone": "hf-hub:some/repo"}, "unknown backbone"),
    ]:
        torch.save(stored, path)
        refused("export", "--model", path, says=["m.pt", cause])
    assert not (tmp_path / "ran").exists()


def test_a_flipped_byte_in_a_checkpoint_is_noticed(work, tmp_path):
    data = bytearray((work / "ft1.pt").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "m.pt").write_bytes(data)
    refused("export", "--model", tmp_path / "m.pt", says=["m.pt", "damaged"])
