"""Learner, and the commands around it, with default settings on a tiny fixed backbone."""

import copy
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from adbic_export.storage import load
from adbic_runtime import Classifier
from adbic_trainers import AdbicError, Learner
from pretrained import TINY, arrays, tiny_weights, written
from support import adbic, refused


def some(*names, count=6, seed=0):
    return {name: arrays(name, count, seed) for name in names}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Blue and red, learned as a checkpoint and as a learnable model."""
    folder = tmp_path_factory.mktemp("learner")
    learner = Learner(TINY, weights=tiny_weights(folder))
    learner.learn(some("blue", "red"), out=folder / "m.pt")
    learner.save(folder / "m.onnx")
    return folder


@pytest.fixture(params=["m.pt", "m.onnx"])
def model(request, home, tmp_path):
    return Path(shutil.copy(home / request.param, tmp_path))


def fresh(home):
    return Learner(TINY, weights=home / "weights0.pth")


def assert_same_statistics(first, second, tolerance=1e-4):
    order = [second.class_names.index(name) for name in first.class_names]
    a, b = first.head.statistics, second.head.statistics.select(np.array(order))
    assert a.counts.tolist() == b.counts.tolist()
    np.testing.assert_allclose(a.means, b.means, atol=tolerance)
    np.testing.assert_allclose(a.covariance, b.covariance, atol=20 * tolerance * a.covariance.max())


def test_three_months_in_python_give_the_commands_answers(home, tmp_path):
    months = [some("blue", "red"), some("green"), some("pink", "red", seed=1)]
    folders = [written(tmp_path / str(n), month) for n, month in enumerate(months)]
    out, test = tmp_path / "m.pt", written(tmp_path / "test", some("pink", "red", "cyan", seed=2))
    adbic("train", folders[0], "--out", out, "--backbone", TINY, "--weights", home / "weights0.pth")
    for folder in folders[1:]:
        adbic("train", folder, "--from", out, "--out", out)
    adbic("export", "--model", out)

    learner = fresh(home)
    learner.learn(folders[0])
    learner.learn(months[1])
    review = learner.learn(
        {"pink": map(Image.fromarray, months[2]["pink"]), "red": folders[2] / "red"}
    )
    learner.export(tmp_path / "python.onnx")
    assert (review.new_classes, review.images) == (["pink"], 12)
    assert (tmp_path / "python.onnx").read_bytes() == (tmp_path / "m.onnx").read_bytes()
    ours, theirs = learner.evaluate(test), adbic("eval", tmp_path / "m.onnx", test, "--json").json
    for key in ("accuracy", "classes", "confusions", "groups", "unknown_classes"):
        assert ours[key] == theirs[key]
    served, image = Classifier(tmp_path / "m.onnx"), months[1]["green"][0]
    assert learner.predict(image).top(2) == [
        (name, pytest.approx(p, abs=1e-3)) for name, p in served.predict(image).top(2)
    ]


def test_the_library_prints_nothing_and_leaves_torch_as_it_was(home, capfd):
    def settings():
        return (
            torch.get_num_threads(),
            torch.backends.cudnn.deterministic,
            torch.get_rng_state().tolist(),
        )

    before = settings()
    Learner(TINY, weights=home / "weights0.pth", threads=3).learn(some("blue", "red"))
    assert settings() == before and capfd.readouterr() == ("", "")
    assert not logging.getLogger("adbic_trainers").handlers


def test_steps_on_either_kind_of_file_equal_learning_at_once(model, home):
    learner, at_once = Learner.load(model), fresh(home)
    learner.learn(some("green"))
    learner.learn(some("red", seed=1), out=model)
    at_once.learn(some("blue", "red", "green"), some("red", seed=1))
    assert_same_statistics(load(model), at_once.model)


def test_forgetting_from_loses_nothing_even_with_the_same_names(model, home, tmp_path):
    how = "--out", model, "--backbone", TINY, "--weights", home / "weights0.pth"
    others, before = written(tmp_path / "others", some("blue", "red", seed=1)), model.read_bytes()
    refused("train", others, *how, says=[model, "other images", "would be lost"])
    assert model.read_bytes() == before
    adbic("train", written(tmp_path / "same", some("blue", "red")), *how)  # Nothing is lost.
    adbic("train", others, *how, "--overwrite")


def test_the_later_of_two_programs_cannot_undo_the_earlier(model):
    first, second = Learner.load(model), Learner.load(model)
    first.learn(some("green"), out=model)
    second.learn(some("pink"))
    with pytest.raises(AdbicError, match="such as green, that would be lost"):
        second.save(model)
    second.merge(model)
    second.save(model)
    assert Learner.load(model).class_names == ["blue", "red", "pink", "green"]


def test_an_export_does_not_undo_what_a_model_learned_since(home, tmp_path):
    out = shutil.copy(home / "m.onnx", tmp_path)
    Learner.load(out).learn(some("green"), out=out)
    export = "export", "--model", home / "m.pt", "--out", out
    refused(*export, says=["is a learnable model"])
    refused(*export, "--learnable", says=["such as green, that would be lost"])
    adbic(*export, "--learnable", "--overwrite")


WITHOUT_TORCH = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "sklearn", "scipy"]))
from adbic.cli.main import main
main()
"""


@pytest.mark.slow
def test_jobs_at_once_and_without_torch_keep_every_lesson(home, tmp_path):
    model = shutil.copy(home / "m.onnx", tmp_path)
    command = [sys.executable, "-c", WITHOUT_TORCH, "train", "--from", model, "--out", model]
    jobs = [
        subprocess.Popen([*command, written(tmp_path / name, some(name))])
        for name in ("green", "pink", "cyan")
    ]
    assert [job.wait(120) for job in jobs] == [0, 0, 0]
    assert sorted(Classifier(model).class_names) == ["blue", "cyan", "green", "pink", "red"]


def test_one_unreadable_file_is_named_and_the_rest_are_learned(model, tmp_path):
    images = written(tmp_path / "new", some("green"))
    (images / "green/cut.jpg").touch()
    result = adbic("train", images, "--from", model, "--out", model, code=1)
    assert f"error: {images / 'green/cut.jpg'}: empty file" in result.err
    assert load(model).head.statistics.counts.tolist() == [6, 6, 6]


def test_a_class_that_could_be_redrawn_is_refused_unless_allowed(model):
    for images in (arrays("green", 3), arrays("green", 1) * 9):
        with pytest.raises(AdbicError, match="could be redrawn"):
            Learner.load(model).learn({"green": images})
    assert Learner.load(model).learn(some("green", count=5)).images == 5
    allowed = Learner.load(model, allow_tiny_classes=True)
    assert allowed.learn(some("green", count=1)).images == 1


def test_doubts_name_what_is_wrong(home):
    green, pink = arrays("green", 12), arrays("pink", 12)
    lesson = {
        "green": [*green, arrays("red", 1, seed=7)[0], np.full((32, 32, 3), 250, "u1")],
        "pink": [*pink, green[3], pink[0] ^ 1],
        "Blue": arrays("cyan", 5),
    }
    found = {
        (each.kind, each.subject) for each in Learner.load(home / "m.onnx").learn(lesson).doubts
    }
    # To a backbone with random weights, any two squares of one colour may look like copies.
    copies = {each for each in found if each[0] == "duplicate"}
    assert copies >= {("duplicate", "pink[12]"), ("duplicate", "pink[13]")}
    assert found - copies - {("mislabelled", "green[13]")} == {
        ("mislabelled", "green[12]"),
        ("blank", "green[13]"),
        ("similar name", "Blue"),
    }


def test_merging_two_classes_equals_learning_them_as_one(model, home):
    learner, as_one = Learner.load(model), fresh(home)
    learner.learn(some("pink", "green"), out=model)
    adbic("edit", model, "--merge", "pink", "red", "--rename", "red", "warm", "--out", model)
    as_one.learn(some("blue", "green") | {"warm": arrays("red", 6) + arrays("pink", 6)})
    assert_same_statistics(load(model), as_one.model)
    assert Learner.load(model).learn({"warm": arrays("pink", 6)}).repeats == 6


def test_two_sites_merge_into_the_model_of_learning_at_once(model, home, tmp_path):
    lessons = [some("green") | some("red", seed=1), some("pink") | some("green", seed=2)]
    sites, out = [model.with_stem(name) for name in "ab"], model.with_stem("both")
    for site, lesson in zip(sites, lessons, strict=True):
        Learner.load(model).learn(lesson, out=site)
    refused("merge", *sites, "--out", out, says=["--base", Learner.load(model).version])
    adbic("merge", *sites, "--base", model, "--out", out)
    at_once = fresh(home)
    at_once.learn(some("blue", "red"), *lessons)
    merged = load(out)
    assert len(merged.ledger.hashes()) == 36
    assert_same_statistics(merged, at_once.model)
    assert Learner.load(out).evaluate(some("blue", "red", "green", "pink", seed=9))["accuracy"] > 90


def test_models_that_do_not_belong_together_are_not_merged(home, tmp_path):
    ours, other, out = home / "m.onnx", tmp_path / "other.pt", tmp_path / "out.onnx"
    Learner(TINY, weights=tiny_weights(tmp_path, 1)).learn(some("green", "pink"), out=other)
    refused("merge", ours, other, "--out", out, says=[other, "other features"])
    for name in ("rouge", "rot"):
        adbic("edit", ours, "--rename", "red", name, "--out", tmp_path / f"{name}.onnx")
    both = tmp_path / "rouge.onnx", tmp_path / "rot.onnx"
    refused("merge", *both, "--base", ours, "--out", out, says=[both[1], "red in different ways"])
    assert not out.exists()


def test_a_learnable_model_can_be_stripped_or_made_int8_and_learn_on(home, tmp_path):
    learnable, plain, small = home / "m.onnx", tmp_path / "plain.onnx", tmp_path / "small.onnx"
    images = written(tmp_path / "images", some("blue", "red", seed=3))
    onnx.checker.check_model(onnx.load(learnable), full_check=True)
    adbic("export", "--model", learnable, "--out", plain)
    assert not onnx.load(plain).training_info and b"statistics" not in plain.read_bytes()
    for a, b in zip(*(Classifier(e).predict_many(images) for e in (learnable, plain)), strict=True):
        np.testing.assert_array_equal(a.scores, b.scores)
    refused("train", images, "--from", plain, "--out", tmp_path / "x.onnx", says=["--learnable"])

    adbic("export", "--model", learnable, "--int8", images, "--learnable", "--out", small)
    Learner.load(small).learn(some("green"), out=small)
    served = Classifier(small)
    assert served.info.precision == "int8"
    assert [served.predict(each).label for each in arrays("green", 3, seed=5)] == ["green"] * 3


def test_int8_takes_a_name_of_its_own_and_is_checked_first(home, tmp_path):
    model = Path(shutil.copy(home / "m.pt", tmp_path))
    (empty := tmp_path / "empty").mkdir()
    assert "matches torch" not in adbic("export", "--model", model, "--int8", empty, code=2).err
    adbic("export", "--model", model, "--int8", written(tmp_path / "more", some("red", "blue")))
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["m.int8.onnx"]


def test_a_damaged_learnable_model_is_not_learned_on(home, tmp_path):
    content = bytearray((home / "m.onnx").read_bytes())
    content[-5000] ^= 1
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(AdbicError, match="checksum"):
        Learner.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "options", [{"method": "nope"}, {"recipe": "nope"}, {"epochs": 0}, {"device": "nope"}]
)
def test_bad_options_raise_adbics_error(options, home):
    with pytest.raises(AdbicError, match=next(iter(options))):
        Learner(TINY, weights=home / "weights0.pth", **options).learn(some("blue", "red"))


def test_a_corrected_label_leaves_the_class_that_it_was_learned_as(model, home):
    learner, at_once, green = Learner.load(model), fresh(home), some("green")
    learner.learn({"red": green["green"]})
    learner.learn(green)
    at_once.learn(some("blue", "red"), green)
    ours, theirs = (
        learner.model.head.statistics,
        at_once.model.head.statistics.select(np.array([0, 2, 1])),
    )
    assert ours.counts.tolist() == [6, 6, 6] and len(learner.model.ledger.hashes()) == 18
    np.testing.assert_allclose(ours.means, theirs.means, atol=1e-4)
    with pytest.raises(AdbicError, match="every image of green comes again"):
        learner.learn({"lime": green["green"]})


def test_a_plain_model_is_not_replaced_by_one_that_lacks_its_classes(home, tmp_path):
    Learner.load(home / "m.onnx").export(out := tmp_path / "served.onnx")
    with pytest.raises(AdbicError, match="such as blue, that would be lost"):
        fresh(home).learn(some("green", "red"), out=out)


def test_a_copy_of_a_learner_cannot_undo_the_originals_lesson(model):
    original = Learner.load(model)
    twin = copy.copy(original)
    original.learn(some("green"), out=model)
    with pytest.raises(AdbicError, match="would be lost"):
        twin.learn(some("pink"), out=model)
