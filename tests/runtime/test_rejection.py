"""--min-confidence: what a rejection keeps, and what eval says of each threshold."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

from adbic_runtime import Classifier
from adbic_runtime.imaging.labelled import labelled_images
from adbic_runtime.scoring.metrics import Outcomes
from adbic_runtime.scoring.summary import thresholds
from painted import painted_model
from support import COLOURS, adbic, refused, write_classes

PURPLE = 126, 40, 124  # a shade nearer to red than to blue


@pytest.fixture
def model(tmp_path):
    """Its red class is named unknown."""
    (path := tmp_path / "m.onnx").write_bytes(painted_model(["red", "blue"], ["unknown", "blue"]))
    return path


@pytest.fixture
def inbox(tmp_path):
    (folder := tmp_path / "inbox").mkdir()
    for name, colour in {"plain": COLOURS["red"], "purple": PURPLE}.items():
        Image.new("RGB", (4, 4), colour).save(folder / f"{name}.png")
    return folder


def test_a_rejection_keeps_its_class_and_differs_from_a_class_named_unknown(model, inbox, tmp_path):
    plain, purple = Classifier(model, min_confidence=0.9).predict_many(inbox)
    assert [(each.label, each.rejected) for each in (plain, purple)] == [
        ("unknown", None),
        ("unknown", "unknown"),
    ]
    sorted_, out = tmp_path / "sorted", tmp_path / "answers.csv"
    adbic("predict", model, inbox, "--min-confidence", 0.9, "--sort", sorted_, "--out", out)
    rows = list(csv.DictReader(io.StringIO(out.read_text())))
    assert [row["rejected"] for row in rows] == ["", "unknown"]
    assert labelled_images(out) == {"unknown": [str(inbox / "plain.png")]}
    homes = {path.name: path.parent.name for path in sorted_.glob("*/*")}
    assert homes == {"plain.png": "unknown", "purple.png": "unknown (rejected)"}
    assert labelled_images(sorted_) == {"unknown": [str(sorted_ / "unknown/plain.png")]}


def test_each_threshold_counts_what_it_keeps_and_lets_in():
    outcomes = Outcomes(np.zeros(5), np.array([0, 0, 0, 1, 2]), np.array([0.9, 0.6, 0.2, 0.8, 0.1]))
    rows = {row["min_confidence"]: row for row in thresholds(outcomes, [0.7, 0.1, 0, 0], 0.95)}
    assert list(rows[0.5].values()) == pytest.approx([0.5, 200 / 3, 50, 200 / 3, 25])
    assert list(rows[0.95].values()) == [0.95, 0, 0, None, 0]


def test_eval_tries_foreign_images(model, inbox, tmp_path):
    command = "eval", model, write_classes(tmp_path / "test", ["blue"], 4), "--min-confidence", 0.8
    table = adbic(*command, "--foreign", inbox).out.split("\n\n")[-1]
    assert ["0.80", "100.00", "-", "100.00", "50.00"] in map(str.split, table.splitlines())
    refused(*command, "--foreign", tmp_path / "gone", says=["gone", "no images"])
