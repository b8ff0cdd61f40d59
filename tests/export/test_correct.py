import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

from adbic_export import correcting
from adbic_export.correcting import correct_model
from adbic_runtime import Classifier
from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_trainers.importing import import_model
from support import adbic, refused

PATTERNS = np.random.default_rng(0).choice([-1.0, 1.0], (12, 8, 8, 3))
NAMES = [f"c{index:02}" for index in range(12)]
HEADS = {
    "gemm": "out = Gemm(flat, weight, bias)",
    "matmul": "product = MatMul(flat, weight) out = Add(bias, product)",
    "not linear": "linear = Gemm(flat, weight, bias) out = LeakyRelu<alpha = 0.9>(linear)",
}


def drawn(classes, each, seed):
    labels = np.repeat(classes, each)
    noise = np.random.default_rng(seed).normal(0, 30, (len(labels), 8, 8, 3))
    return (128 + 8 * PATTERNS[labels] + noise).clip(0, 255).astype("u1"), labels


def imported(folder, lead, head="gemm", groups=(6, 6)):
    """A matched filter for each pattern. The last six score higher by `lead` deviations."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> m (float[N, 8, 8, 3] x) => (float[N, 12] out) '
        f"{{ flat = Flatten(x) {HEADS[head]} }}"
    )
    weight = PATTERNS.reshape(12, -1).T * 255 / 30 / np.sqrt(192)
    for name, values in {"weight": weight, "bias": np.repeat([0, lead], 6)}.items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype("f4"), name))
    onnx.save(model, folder / "theirs.onnx")
    rule = Preprocessing(8, 8, mean=(128 / 255,) * 3, std=(1, 1, 1))
    out = folder / "m.onnx"
    import_model(folder / "theirs.onnx", out, classes=NAMES, preprocessing=rule, groups=groups)
    return out


@pytest.fixture(scope="module")
def inbox(tmp_path_factory):
    """Images of the newest group alone."""
    folder = tmp_path_factory.mktemp("inbox")
    for index, pixels in enumerate(drawn(range(6, 12), 15, 1)[0]):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    return folder


def accuracy(model):
    pixels, labels = drawn(range(12), 25, 2)
    answers = [each.label for each in Classifier(model).predict_many(pixels)]
    return 100 * np.mean(np.array(NAMES)[labels] == answers)


@pytest.mark.parametrize("head", HEADS)
def test_old_classes_come_back_and_a_linear_head_gains_no_node(head, inbox, tmp_path):
    model, out = imported(tmp_path, 6, head), tmp_path / "out.onnx"
    found = adbic("correct", model, inbox, "--out", out, "--json").json
    assert found["corrected"] and found["images"] == 90 and found["before"]["shares"] == [0, 100]
    assert accuracy(model) < 55 and accuracy(out) > 75
    assert Classifier(out).info.correction == "unlabelled"
    before, after = (len(onnx.load(each).graph.node) for each in (model, out))
    assert (after == before) == (head != "not linear")


@pytest.mark.parametrize(
    ("lead", "groups", "says"), [(0, [6, 6], "no bias"), (6, None, "--groups")]
)
def test_a_model_that_shows_no_bias_is_written_as_it_is(lead, groups, says, inbox, tmp_path):
    model, out = imported(tmp_path, lead, groups=groups), tmp_path / "out.onnx"
    assert says in adbic("correct", model, inbox, "--out", out).out
    assert out.read_bytes() == model.read_bytes()


def test_arrays_serve_too_and_only_a_sample_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(correcting, "MOST_IMAGES", 60)
    model, out = imported(tmp_path, 6), tmp_path / "out.onnx"
    found = correct_model(model, list(drawn(range(12), 20, 1)[0]), out)
    # The images are in order of class, so the first sixty would all be of the old group.
    assert found.images == 60 and 30 < found.after.shares[0] < 70 and accuracy(out) > 75


def test_too_few_or_unreadable_images_give_no_file(inbox, tmp_path):
    model, out, bad = imported(tmp_path, 6), tmp_path / "out.onnx", tmp_path / "bad.jpg"
    bad.write_text("no image")
    (tmp_path / "empty").mkdir()
    for images, says in [
        (sorted(inbox.iterdir())[:5], ["different images", "has 5"]),
        ([bad], ["no image could be read", bad]),
        ([tmp_path / "empty"], ["empty", "no images"]),
    ]:
        refused("correct", model, *images, "--out", out, says=says)
    refused("correct", tmp_path / "theirs.onnx", inbox, "--out", out, says=["adbic import"])
    assert not out.exists()
    assert "bad.jpg" in adbic("correct", model, inbox, bad, "--out", out, code=1).err
    assert accuracy(out) > 75


@pytest.mark.slow
def test_an_onnx_file_needs_no_torch(inbox, tmp_path):
    program = "import sys; sys.modules['torch'] = None;from adbic.cli.main import main; main()"
    words = "correct", imported(tmp_path, 6), inbox, "--out", tmp_path / "out.onnx"
    subprocess.run([sys.executable, "-c", program, *words], check=True)
    assert accuracy(tmp_path / "out.onnx") > 75


@pytest.mark.slow
def test_a_checkpoint_is_realigned_if_it_can_be(work, tmp_path):
    found = correct_model(work / "lucir2.pt", work / "test", tmp_path / "out.onnx")
    assert "realigned" in found.reason
    ours, exported = (
        Classifier(each).predict(work / "test/red/0.png").scores
        for each in (tmp_path / "out.onnx", work / "lucir2.onnx")
    )
    np.testing.assert_allclose(ours, exported, rtol=1e-4, atol=1e-4)


def test_a_shipped_table_is_refused_for_another_network_under_any_name(tmp_path):
    from adbic_runtime import Table

    imported(tmp_path, 6)
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    Table.load("lucir_s10").save(tmp_path / "copy.npz")
    how = "--classes", tmp_path / "names.txt", "--groups", "6,6", "--size", 8
    how += "--mean", "0.5,0.5,0.5", "--std", "1,1,1", "--out", tmp_path / "out.onnx"
    for table in ("lucir_s10", tmp_path / "copy.npz"):
        refused("import", tmp_path / "theirs.onnx", *how, "--params", table, says=["adbic correct"])
