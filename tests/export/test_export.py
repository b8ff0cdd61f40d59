import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from adbic_export import tracing
from adbic_export.graph import int8
from adbic_export.storage import load
from adbic_models.scorer import Scorer
from adbic_runtime import Classifier, Table, find_images
from support import NEW, OLD, adbic, refused, write_classes


def scores(model, folder, params=None):
    return np.array([each.scores for each in Classifier(model, params).predict_many(folder)])


@pytest.mark.parametrize("method", ["ft", "lucir"])
def test_folded_raw_with_table_and_the_formula_agree(work, method):
    network = load(work / f"{method}2.pt").backbone.network
    pixels = np.stack([Image.open(path) for path in find_images([work / "test"])])
    raw = network.head(network(torch.from_numpy(pixels))).detach().numpy()
    formula = raw * [1.5, 1.5, 1.5, 0.5, 0.5] + [0.25, 0.25, 0.25, -1, -1]
    folded, plain = work / f"{method}-folded.onnx", work / f"{method}-raw.onnx"
    np.testing.assert_allclose(scores(folded, work / "test"), formula, atol=1e-4)
    np.testing.assert_allclose(scores(plain, work / "test", work / "table.npz"), formula, atol=1e-4)
    assert [node.op_type for node in onnx.load(folded).graph.node if "scores" in node.output] == [
        "Gemm"
    ]


def test_the_file_is_standard_and_describes_itself(work):
    model = onnx.load(work / "lucir2.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 17)]
    metadata = {each.key: json.loads(each.value) for each in model.metadata_props}
    assert (metadata["class_names"], metadata["preprocessing"]["size"]) == (OLD + NEW, 32)
    assert b".py" not in model.graph.SerializeToString()[:100_000]


def test_plain_onnxruntime_gives_the_same_scores_at_any_batch_size(work):
    script = """
import json, sys, numpy, onnxruntime, PIL.Image
session = onnxruntime.InferenceSession(sys.argv[1])
pixels = numpy.stack([PIL.Image.open(path) for path in sys.argv[2:]])
print(json.dumps([session.run(["scores"], {"image": pixels[:n]})[0].tolist() for n in (1, 7, 20)]))
"""
    model = work / "lucir-folded.onnx"
    command = [sys.executable, "-c", script, model, *find_images([work / "test"])]
    expected = scores(model, work / "test")
    for batch in json.loads(subprocess.check_output(command)):
        np.testing.assert_allclose(batch, expected[: len(batch)], atol=1e-5)


def test_auto_realigns_from_state_2(work):
    chosen = [Classifier(work / f"lucir{state}.onnx").info.correction for state in (1, 2)]
    assert chosen == ["none", "realign"]


def test_a_table_from_statistics_can_be_saved_and_used_like_any_other(work, tmp_path):
    out, table = tmp_path / "m.onnx", tmp_path / "t.npz"
    how = "--correction", "table", "--save-table", table
    adbic("export", "--model", work / "lucir2.pt", "--out", out, *how)
    at_load = scores(work / "lucir-raw.onnx", work / "test", table)
    np.testing.assert_allclose(scores(out, work / "test"), at_load, atol=1e-3, rtol=1e-4)


def test_a_harmful_table_is_refused_and_a_harmless_one_is_set_beside_realign(work, tmp_path):
    table, out = tmp_path / "t.npz", tmp_path / "m.onnx"
    export = "export", "--model", work / "lucir2.pt", "--params", table, "--out", out
    Table([1, -99, 1, 0]).save(table)
    refused(*export, says=["lucir2.pt", table, "would lower", "no --params"])
    assert not out.exists()
    Table([1, 0, 1, 0], {"backbone": "resnet18-32", "group_sizes": [9, 9]}).save(table)
    log = adbic(*export).err
    assert "with the table" in log and "realigned" in log
    assert "backbone small, not resnet18-32; group sizes [3, 2], not [9, 9]" in log


def test_wrong_requests_are_refused(work, tmp_path):
    model, table = shutil.copy(work / "ft2.pt", tmp_path), work / "table.npz"
    export = "export", "--model", model
    refused(*export, "--out", model, says=["ft2.pt", "also an input"])
    refused("export", "--model", work / "ft1.pt", "--out", model, says=["ft2.pt", "would be lost"])
    refused(*export, "--params", table, "--correction", "realign", says=["--params"])
    Table(np.ones(4), {"method": "lucir"}).save(tmp_path / "t.npz")
    refused(*export, "--params", tmp_path / "t.npz", says=["ft2.pt", "t.npz was made for lucir"])
    adbic(
        "train",
        write_classes(tmp_path / "n", ["pink"], 4),
        "--from",
        model,
        "--out",
        model,
        "--epochs",
        1,
    )
    refused(*export, "--params", table, says=["ft2.pt", "table.npz ends at state 2"])


def test_a_graph_that_fails_parity_replaces_nothing(work, tmp_path, monkeypatch):
    honest = tracing.with_head
    monkeypatch.setattr(
        tracing,
        "with_head",
        lambda g, h, i: honest(g, Scorer(replace(h.readout, bias=h.readout.bias + 1)), i),
    )
    (tmp_path / "m.onnx").write_text("old")
    refused(
        "export", "--model", work / "ft1.pt", "--out", tmp_path / "m.onnx", says=["differ by 1"]
    )
    assert (tmp_path / "m.onnx").read_text() == "old"


def test_int8_keeps_old_classes_a_float_head_and_weights_that_cannot_saturate(demo, tmp_path):
    folder, out = demo[0], tmp_path / "m.onnx"
    for digit in "56789":
        shutil.copytree(folder / "digits-test" / digit, tmp_path / "newest" / digit)
    log = adbic(
        "export", "--model", folder / "digits.pt", "--out", out, "--int8", tmp_path / "newest"
    )
    assert "int8 agrees" in log.err
    after, before = (
        adbic("eval", path, folder / "digits-test", "--json").json["groups"]
        for path in (out, folder / "digits.onnx")
    )
    np.testing.assert_allclose(after, before, atol=4)
    small, exact = (
        {each.name: onnx.numpy_helper.to_array(each) for each in onnx.load(path).graph.initializer}
        for path in (out, folder / "digits.onnx")
    )
    np.testing.assert_array_equal(small["head.weight"], exact["head.weight"])
    largest = max(
        np.abs(each.astype(int)).max() for each in small.values() if each.dtype == np.int8
    )
    assert 0 < 2 * 255 * largest < 2**15


def test_a_damaging_quantisation_is_refused(work, tmp_path, monkeypatch):
    honest = int8.quantise
    flat = np.full((4, 32, 32, 3), 120, "u1")
    monkeypatch.setattr(int8, "quantise", lambda graph, pixels: honest(graph, flat))
    how = "--out", tmp_path / "m.onnx", "--int8", work / "test"
    refused("export", "--model", work / "lucir1.pt", *how, says=["lucir1.pt", "more than 5%"])
    assert not any(tmp_path.iterdir())


def test_only_clear_answers_count_as_damage():
    exact = np.array([[0.9, 0.1], [0.8, 0.2], [0.55, 0.45], [0.52, 0.48]])
    found = int8.Agreement.between(exact, np.array([[1, 0], [0, 1], [0, 1], [0, 1]]))
    assert (found.same, found.clear_images, found.clear_changed) == (25, 2, 50)
