"""The report and the contact sheet, in a real browser, with markup in every name."""

import csv
import io
import shutil

import numpy as np
import pytest

from adbic.pages import sheet
from adbic_models.corrections.scores import Scores
from adbic_trainers.research import measures
from support import adbic, refused

MARKUP = '<img src=x onerror=alert(1)>"&amp; $x^$ {{7*7}} '


@pytest.fixture(scope="module")
def run(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("markup")
    for source in dataset.glob("*/*"):
        # Twins cannot be told apart, so some classes are sure to be among the worst.
        twin = source.with_name("red") if source.name == "pink" else source
        shutil.copytree(twin, folder / source.parent.name / f"{MARKUP}{source.name}")
    adbic("run", folder, "--states", 3, "--epochs", 2, "--method", "lwf", "--out", folder / MARKUP)
    return folder / MARKUP


def opened(page, path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.locator("img[src=x]").count() == 0
    return page


def test_the_report_shows_every_analysis_and_evals_figures(page, run, tmp_path):
    joint = Scores.load(run)
    Scores(joint.scores[-1:], joint.labels[-1:], {"method": "joint"}).save(tmp_path / "joint.npz")
    adbic("report", run, tmp_path / "joint.npz", "--out", tmp_path / "report.html")
    opened(page, tmp_path / "report.html")
    assert page.evaluate("[...document.images].filter(each => each.naturalWidth).length") == 10
    figures = adbic("eval", run, "--json").json
    cells = page.locator("#runs tr").nth(1).locator("td").all_inner_texts()
    assert cells[1] == str(run).strip()
    assert cells[5] == f"{figures['raw_mean_accuracy']:.1f} → {figures['mean_accuracy']:.1f}"
    assert page.locator(".worst td").first.inner_text().startswith(MARKUP)


def test_a_scores_file_is_reported_with_a_table_from_references(page, run, tmp_path):
    command = "report", run / "scores.npz", "--out", tmp_path / "report.html"
    adbic(*command, "--reference", run, "--reference", run)
    assert "adBiC table" in opened(page, tmp_path / "report.html").inner_text("#runs")
    refused(*command, "--params", "lucir_s10", says=["scores.npz", "made for lucir"])
    refused("report", tmp_path, "--out", tmp_path / "r.html", says=[tmp_path, "not a finished run"])
    refused("report", run, "--out", run / "scores.npz", says=["must end in .html"])


def test_the_sheet_keeps_the_least_confident_and_filters_by_label(page, run, tmp_path, monkeypatch):
    monkeypatch.setattr(sheet, "MOST_CARDS", 10)
    adbic("export", "--model", run / "state_03.pt")
    (broken := tmp_path / f"{MARKUP}\x1b\udcff.png").touch()
    command = "predict", run / "state_03.onnx", run.parent / "test", broken, "--top-k", 2
    rows = list(csv.DictReader(io.StringIO(adbic(*command, code=1).out)))
    adbic(*command, "--out", tmp_path / "sheet.html", code=1)
    opened(page, tmp_path / "sheet.html")
    least = sorted(float(row["confidence"]) for row in rows if not row["error"])[:10]
    shown = [float(each[:-1]) / 100 for each in page.locator("figcaption span").all_text_contents()]
    assert shown == pytest.approx(least, abs=6e-4)
    assert "18 images" in page.inner_text("p") and MARKUP in page.inner_text("details")
    labels = page.locator("figcaption b").all_text_contents()
    page.select_option("select", page.locator("figure").first.get_attribute("data-label"))
    assert page.locator("figure:visible").count() == labels.count(labels[0])
    assert labels[0].startswith(MARKUP)


def test_the_reports_measures_by_hand():
    second = np.array([[2, 1, 9], [2, 1, 0], [0, 0, 3.0]])
    scores = Scores([np.eye(2), second], [np.arange(2), np.arange(3)])
    np.testing.assert_equal(measures.accuracy_by_group(scores), [[100, np.nan], [0, 100]])
    np.testing.assert_equal(measures.maximum_task_accuracy(scores), [[100, np.nan], [50, 100]])
    assert measures.group_confusion(scores).tolist() == [[50, 50], [0, 100]]
    assert measures.old_and_new_scores(scores).tolist() == [[1, 4]]
    states = [
        (np.array([[0, 0], [2, 0], [5, 5]]), np.array([0, 0, 1])),
        (np.array([[4, 0], [4, 8], [5, 6], [7, 7]]), np.array([0, 0, 1, 2])),
    ]
    np.testing.assert_equal(measures.feature_drift(states, [2, 1]), [[0, np.nan], [3, 0]])
