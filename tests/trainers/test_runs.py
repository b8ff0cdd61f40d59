import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adbic_models.corrections.scores import Scores
from adbic_trainers.research import runs
from adbic_trainers.research.plans import even_sizes
from support import COLOURS, adbic, refused


def run(dataset, out, *more, code=0):
    return adbic("run", dataset, "--out", out, "--epochs", 2, *more, code=code)


def assert_same_scores(first, second):
    for a, b in zip(Scores.load(first).scores, Scores.load(second).scores, strict=True):
        np.testing.assert_array_equal(a, b)


@given(st.integers(1, 20), st.integers(0, 50))
def test_even_groups_cover_the_classes(states, spare):
    sizes = even_sizes(states + spare, states)
    assert (len(sizes), sum(sizes)) == (states, states + spare) and max(sizes) - min(sizes) <= 1


def test_a_run_follows_the_usual_order_and_eval_predicts_its_export(dataset, tmp_path):
    run(dataset, tmp_path, "--states", 3, "--first", 3)
    model = adbic("inspect", tmp_path / "state_03.pt", "--json").json
    assert model["class_names"] == list(np.random.RandomState(1993).permutation(sorted(COLOURS)))
    assert model["group_sizes"] == Scores.load(tmp_path).group_sizes == [3, 2, 1]
    last = adbic("eval", tmp_path, "--json").json["states"][-1]
    for correction, key in [("auto", "accuracy"), ("none", "raw_accuracy")]:
        adbic("export", "--model", tmp_path / "state_03.pt", "--correction", correction)
        report = adbic("eval", tmp_path / "state_03.onnx", dataset / "test", "--json").json
        assert report["accuracy"] == last[key]


@pytest.mark.parametrize("method", ["lucir", "siw", "joint"])
def test_a_killed_run_resumes_to_the_same_result(dataset, tmp_path, monkeypatch, method):
    how, learn, seen = ["--groups", "2,3,1", "--method", method], runs.pipeline.learn, []

    def dies_at_state_3(model, images, *rest, **options):
        seen.append(sorted(set(images.labels.tolist())))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return learn(model, images, *rest, **options)

    run(dataset, tmp_path / "whole", *how)
    monkeypatch.setattr(runs.pipeline, "learn", dies_at_state_3)
    run(dataset, tmp_path / "killed", *how, code=130)
    run(dataset, tmp_path / "killed", *how)
    assert_same_scores(tmp_path / "whole", tmp_path / "killed")
    # Only joint is ever handed an earlier state's images.
    assert seen[-1] == ([0, 1, 2, 3, 4, 5] if method == "joint" else [5]) and len(seen) == 4


def test_reading_out_a_run_equals_training_it(dataset, tmp_path):
    run(dataset, tmp_path / "ft", "--states", 2, "--method", "ftplus")
    run(dataset, tmp_path / "siw", "--states", 2, "--method", "siw")
    run(dataset, tmp_path / "read", "--states", 2, "--method", "siw", "--reuse", tmp_path / "ft")
    assert_same_scores(tmp_path / "siw", tmp_path / "read")
    command = "run", dataset, "--epochs", 2, "--states", 2, "--method", "lwf", "--out"
    refused(*command, tmp_path / "x", "--reuse", tmp_path / "ft", says=["ft", "other method"])
    refused(*command, tmp_path / "ft", says=[tmp_path / "ft", "other method"])


def test_impossible_splits_are_refused(dataset, tmp_path):
    command = "run", dataset, "--out", tmp_path
    refused(*command, "--states", 7, says=[dataset, "6 classes do not make 7 states"])
    refused(*command, "--groups", "2,2", says=[dataset, "add up to 4"])
    refused(
        "run", dataset / "train", "--out", tmp_path, "--states", 2, says=["needs a train folder"]
    )


def test_transfer_draws_different_references_and_can_add_more(dataset, tmp_path):
    (tmp_path / "skip.txt").write_text("\ufeff# a note\r\nred  # another\r\n\r\n", encoding="utf-8")
    command = ["transfer", dataset / "train", "--states", 2, "--classes", 4, "--epochs", 1]
    command += ["--exclude", tmp_path / "skip.txt", "--out", tmp_path, "--references"]
    adbic(*command, 1)
    assert "reference_01: state" not in adbic(*command, 3, "--jobs", 2).err
    draws = [json.loads(path.read_text())["groups"] for path in tmp_path.glob("*/run.json")]
    assert len({str(each) for each in draws}) == 3 and "red" not in str(draws)
    table = adbic("inspect", tmp_path / "table.npz", "--json").json
    assert (table["method"], table["recipe"], table["backbone"]) == ("anchored", "cpu", "small")
    assert (table["group_sizes"], len(table["references"])) == ([2, 2], 3)


def test_the_thesis_grid_trains_ftplus_and_siw_once(dataset, tmp_path):
    how = "--methods", "ftplus,siw", "--states", 2, "--references", 2, "--epochs", 1
    how += ("--allow-tiny-classes",)  # Half of each class is three images.
    log = adbic("thesis", dataset, dataset, "--out", tmp_path, *how).err
    assert "ftplus_s2: state 2" in log and "siw_s2: state" not in log
    results = json.loads((tmp_path / "results.json").read_text())
    assert len(results["cells"]) == 4 and set(results["joint"]) == {"target", "half"}
    references = sorted((tmp_path / "references/siw_s2").iterdir())
    compared = adbic("compare", tmp_path / "half/siw_s2", *references, "--json").json
    assert compared["corrections"] == results["cells"][-1]["corrections"]
