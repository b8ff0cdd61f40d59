import numpy as np
import pytest

from adbic_export.storage import load
from support import adbic, refused, write_classes


@pytest.mark.parametrize("method", ["ft", "lucir"])
def test_other_classes_keep_their_scores_and_the_model_can_learn_on(work, tmp_path, method):
    source, out = work / f"{method}2.pt", tmp_path / "m.pt"
    removals = "--remove", "green", "--remove", "cyan", "--remove", "yellow"
    adbic("edit", source, *removals, "--rename", "red", "green", "--out", out)
    before, after = load(source), load(out)
    assert after.ledger.groups == [["blue", "green"]]
    np.testing.assert_array_equal(after.head.readout.weight, before.head.readout.weight[[0, 2]])
    np.testing.assert_array_equal(after.head.statistics.means, before.head.statistics.means[[0, 2]])
    np.testing.assert_allclose(
        after.backbone.network.head.readout().weight, after.head.readout.weight, atol=1e-6
    )

    images = write_classes(tmp_path / "new", ["cyan"], 4)
    adbic("train", images, "--from", out, "--out", out, "--epochs", 1)
    last = load(out)
    notes = last.backbone.class_notes | last.backbone.state_notes
    assert [len(each) for each in notes.values()] == ([3] * 5 + [2] * 2 if method == "ft" else [])


def test_impossible_edits_are_refused(work, tmp_path):
    command = "edit", work / "ft1.pt", "--out", tmp_path / "m.pt"
    refused(*command, "--remove", "pink", says=["ft1.pt", "no class pink"])
    refused(*command, "--rename", "red", "blue", says=["ft1.pt", "already taken"])
    refused(*command, "--remove", "red", "--remove", "blue", says=["two classes"])
    refused(*command[:3], work / "ft2.pt", "--remove", "red", says=["ft2.pt", "would be lost"])
