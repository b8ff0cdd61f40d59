import hashlib

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

from adbic_runtime import Classifier
from adbic_runtime.kinds import LEARNABLE_KEY
from adbic_runtime.serving.checksum import checksummed
from adbic_runtime.updates import diff_models
from adbic_runtime.updates.patches import apply_patch, make_patch
from painted import painted_model
from support import adbic, refused


def model_with(colours, weights, statistics=None):
    model = onnx.load_from_string(painted_model(colours))
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    if statistics is not None:
        model.metadata_props.add(key=LEARNABLE_KEY, value="{}")
        model.training_info.add().algorithm.initializer.append(
            numpy_helper.from_array(statistics, "covariance")
        )
    return b"".join(checksummed([model.SerializeToString()]))


@pytest.fixture
def versions(tmp_path, monkeypatch):
    """The head comes first in these files, so a new class shifts all the other weights."""
    monkeypatch.chdir(tmp_path)
    weights = dict(zip("abcd", np.random.default_rng(0).random((4, 20_000), "f4"), strict=True))
    for name, colours in [("old", "red blue"), ("new", "red blue green"), ("other", "red pink")]:
        (tmp_path / f"{name}.onnx").write_bytes(model_with(colours.split(), weights))
    adbic("diff", "old.onnx", "new.onnx", "--out", "update.npz")
    return {path.name: path.read_bytes() for path in tmp_path.iterdir()}


def test_an_update_is_small_and_a_running_model_takes_it(versions, tmp_path):
    assert len(versions["update.npz"]) < 0.01 * len(versions["new.onnx"])
    facts = adbic("inspect", "update.npz", "--json").json
    assert facts["old_sha256"] == hashlib.sha256(versions["old.onnx"]).hexdigest()
    model = Classifier("old.onnx")
    adbic("update", "old.onnx", "update.npz", "--out", "old.onnx")
    assert (tmp_path / "old.onnx").read_bytes() == versions["new.onnx"]
    assert model.reload() and model.class_names == ["red", "blue", "green"]


def test_an_update_is_refused_on_any_other_model_and_when_damaged(versions, tmp_path):
    how = "--out", "old.onnx"
    refused("update", "other.onnx", "update.npz", *how, says=["other.onnx", "another model"])
    refused("update", "new.onnx", "update.npz", *how, says=["new.onnx", "already"])
    refused("update", "old.onnx", "new.onnx", *how, says=["new.onnx", "not an update"])
    refused("diff", "old.onnx", "new.onnx", "--out", "other.onnx", says=["would be lost"])
    stored = dict(np.load("update.npz"))
    stored["pieces"][stored["pieces"][:, 1].argmax(), 2] += 1
    np.savez("wrong.npz", **stored)
    (tmp_path / "short.npz").write_bytes(versions["update.npz"][:-99])
    for name in ("wrong.npz", "short.npz"):
        refused("update", "old.onnx", name, *how, says=[name, "damaged"])
        (tmp_path / name).unlink()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == versions


def test_a_covariance_that_changed_everywhere_costs_a_fraction_of_its_size(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, width = np.random.default_rng(0), 512
    features = rng.normal(size=(620, width)) * rng.lognormal(size=width)
    for count in (600, 610, 620):
        covariance = (features[:count].T @ features[:count] / count).astype("f4")
        lower = covariance[np.tril_indices(width)]
        (tmp_path / f"{count}.onnx").write_bytes(model_with(["red", "blue"], {}, lower))
    assert diff_models("600.onnx", "610.onnx", "update.npz") < 0.2
    adbic("update", "600.onnx", "update.npz", "--out", "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "610.onnx").read_bytes()
    refused("update", "600.onnx", "update.npz", "--out", "620.onnx", says=["would be lost"])


WEIGHTS = st.dictionaries(
    st.sampled_from("abcd"),
    st.tuples(st.integers(0, 2), st.sampled_from([0, 3, 40, 256, 259, 1024, 4 * 8256])),
)


@given(WEIGHTS, WEIGHTS)
def test_any_model_is_rebuilt_from_any_other(first, second):
    old, new = (
        model_with(
            ["red", "blue"],
            {
                name: np.frombuffer(np.random.default_rng(seed).bytes(size), "u1")
                for name, (seed, size) in each.items()
            },
        )
        for each in (first, second)
    )
    assert apply_patch(old, make_patch(old, new)) == new
