"""A change of camera, on real files. The model's features are an image's pixels, less grey."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import adbic as package
from adbic import Classifier, Learner
from adbic_export import storage
from adbic_export.backbone import OnnxBackbone
from adbic_models.heads.gaussian import GaussianHead
from adbic_models.heads.statistics import Statistics
from adbic_models.ledger import Ledger
from adbic_models.model import Model
from adbic_models.readout import unit_length
from adbic_runtime.imaging.preprocessing import Preprocessing
from pretrained import written
from support import adbic, refused

GRAPH = """<ir_version: 8, opset_import: ["": 17]>
pixels (uint8[N, 8, 8, 3] image) => (float[N, 192] features) <float grey = {128}> {
    values = Cast<to = 1>(image)
    centred = Sub(values, grey)
    features = Flatten(centred)
}"""
NAMES = list("abcdefghi")
OLD, NEW = NAMES[:6], NAMES[6:]
SCENE, *PATTERNS = np.random.default_rng(0).choice([-1.0, 1.0], (10, 8, 8, 3))
# The new camera adds a veil, which also looks a little like class a.
VEIL = 22 * np.random.default_rng(1).choice([-1.0, 1.0], (8, 8, 3)) + 5 * PATTERNS[0]


def taken(names, each, seed, veil=0):
    def some(name):
        noise = np.random.default_rng([seed, ord(name)]).normal(0, 12, (each, 8, 8, 3))
        pixels = 128 + 20 * SCENE + 7 * PATTERNS[NAMES.index(name)] + veil + noise
        return list(pixels.clip(0, 255).astype("u1"))

    return {name: some(name) for name in names}


def unrelated(count):
    return list(np.random.default_rng(5).integers(256, size=(count, 8, 8, 3), dtype="u1"))


def learned(*steps):
    backbone = OnnxBackbone(onnx.parser.parse_model(GRAPH), None, "pixels", Preprocessing(8, 8))
    learner = Learner()
    learner.model = Model(backbone, GaussianHead(Statistics.empty(192, 1.0)), Ledger(), "frozen")
    for each in steps:
        learner.learn(each)
    return learner


def top1(learner, names=NAMES, veil=VEIL):
    return learner.evaluate(taken(names, 20, 99, veil))["accuracy"]


def rows(images):
    return np.array([each for some in images.values() for each in some]).reshape(-1, 192) - 128.0


def scores(learner):
    order = np.argsort(learner.class_names)
    found = learner.model.head.readout(rows(taken(NAMES, 3, 98, VEIL)))[:, order]
    return found / np.abs(found).max()  # The temperature depends on the order of steps.


def unmended(learner):
    plain = learned()
    head = GaussianHead(learner.model.head.statistics)
    plain.model = Model(plain.model.backbone, head, learner.model.ledger, "frozen")
    return plain


@pytest.mark.parametrize(
    ("later", "veil"), [(NEW, VEIL), (OLD[3:], 2 * VEIL)], ids=["new", "known"]
)
def test_a_step_from_another_camera_does_not_take_that_cameras_images(later, veil):
    learner = learned(taken(OLD, 30, 0), taken(later, 10, 1, veil))
    others = [name for name in OLD if name not in later]
    assert top1(learner, others, veil) > top1(unmended(learner), others, veil) + 30
    assert top1(learner, later, veil) > 90 and top1(learner, OLD, 0) > 97


@pytest.mark.parametrize("later", [NEW, NEW[:1], OLD[:1]])
def test_the_review_asks_for_an_inbox_and_claims_nothing_of_the_old_classes(later):
    review = learned(taken(OLD, 30, 0)).learn(taken(later, 10, 1, 2 * VEIL))
    (doubt,) = [each for each in review.doubts if each.kind == "new camera"]
    assert review.old_classes is None and "inbox" in doubt.reason


def test_without_a_shift_steps_equal_learning_at_once():
    first, second = taken(OLD, 30, 0), taken(NEW, 10, 1)
    review = (learner := learned(first)).learn(second)
    assert review.old_classes and not review.doubts
    np.testing.assert_allclose(scores(learner), scores(learned(first | second)), atol=1e-4)


def test_forgetting_and_merging_hold_under_a_shift():
    first, second, extra = taken(OLD, 30, 0), taken(NEW, 10, 1, VEIL), taken("ag", 6, 2, VEIL)
    expected = scores(learned(first, second))
    (forgetful := learned(first, second, extra)).forget(extra)
    (apart := learned(first)).merge(learned(second))
    (site := learned(first)).learn(half := {name: each[:5] for name, each in second.items()})
    site.merge(learned(first, {name: second[name][5:] for name in half}), base=learned(first))
    for each in (forgetful, apart, site):
        np.testing.assert_allclose(scores(each), expected, atol=1e-3)
    assert np.abs(scores(unmended(apart)) - expected).max() > 0.1


def test_month_after_month_a_camera_stays_one_condition_through_edits(tmp_path):
    learned(taken(OLD, 30, 0)).save(path := tmp_path / "m.onnx")
    for month in range(1, 7):
        Learner.load(path).learn(taken(NAMES[month : month + 3], 5, month, VEIL), out=path)
    (learner := Learner.load(path)).remove("b")
    learner.merge_classes("h", "g")
    (sample,) = learner.model.head.conditions.samples.values()
    assert dict(zip(learner.class_names, sample.counts, strict=True)) == {
        "a": 0,
        "c": 10,
        "d": 15,
        "e": 15,
        "f": 15,
        "g": 25,
        "i": 5,
    }
    images = [*taken("c", 5, 1, VEIL)["c"], *taken("c", 5, 2, VEIL)["c"]]
    np.testing.assert_allclose(sample.sums[1], unit_length(rows({"": images})).sum(0), atol=1e-5)


def test_no_mean_of_under_four_images_is_kept():
    first, second = taken(OLD, 5, 0), taken("ab", 6, 1, VEIL) | taken("c", 2, 1, VEIL)

    def counts():
        return sum(each.counts for each in learner.model.head.conditions.samples.values()).tolist()

    learner = learned(first, second | taken("d", 6, 1, VEIL))
    assert counts() == [6, 6, 0, 6, 0, 0]
    learner.forget(second["a"][:3], first["b"][:2])  # b's other three would show by difference.
    assert counts() == [0, 0, 0, 6, 0, 0]


@pytest.fixture
def files(tmp_path):
    learned(taken(NAMES, 30, 0)).save(tmp_path / "m.onnx")
    return tmp_path / "m.onnx", written(tmp_path / "inbox", taken(NAMES, 15, 3, VEIL))


def served(path, images):
    return list(Classifier(path).predict_many([e for some in images.values() for e in some]))


def test_correct_adapts_answers_and_confidence_and_can_be_repeated_and_undone(files):
    model, inbox = files
    before, test = Learner.load(model), taken(NAMES, 10, 99, VEIL)
    found = adbic("drift", model, inbox, "--json").json
    assert found["drifted"] and found["unknown"] > 50 and "adbic correct" in found["advice"]
    said = adbic("correct", model, inbox, "--out", model, "--json").json
    once = Learner.load(model)
    assert top1(before) < 90 < 98 < top1(once) and top1(once, veil=0) > 98
    confidence = [each.confidence for each in served(model, taken(NAMES, 15, 3, VEIL))]
    assert said["after"]["confidence"] == pytest.approx(100 * np.mean(confidence), abs=0.1)
    assert said["before"]["confidence"] < 50 and np.mean(np.array(confidence) > 0.5) > 0.95
    assert max(each.confidence for each in served(model, {"": unrelated(50)})) < 0.1
    assert not package.drift(model, test).drifted and not once.drift(taken(NAMES, 9, 4)).drifted

    content = model.read_bytes()
    adbic("correct", model, inbox, "--out", model)
    assert model.read_bytes() == content
    (again := Learner.load(model)).correct(later := taken(NAMES, 15, 4, VEIL))
    (fresh := learned(taken(NAMES, 30, 0))).correct(later)
    np.testing.assert_allclose(scores(again), scores(fresh), atol=1e-4)
    adbic("correct", model, "--undo", "--out", model)
    np.testing.assert_array_equal(scores(Learner.load(model)), scores(before))
    refused("correct", model, "--undo", "--out", model, says=[model, "not adapted"])


@pytest.mark.parametrize("names", [NAMES, "ab", "c"])
@pytest.mark.parametrize("strays", [0, 10, 200])
def test_a_mix_of_classes_or_unrelated_images_is_no_drift(names, strays):
    learner, images = learned(taken(NAMES, 30, 0)), [taken(names, 25, 3), unrelated(strays)]
    version = learner.version
    assert not learner.drift(*images).drifted and not learner.correct(*images).corrected
    assert learner.version == version


@pytest.mark.parametrize("shown", ["g", "ghi", "abcdefg"])
def test_a_class_that_the_model_lacks_stays_unknown(shown):
    learner, images = learned(taken(OLD, 30, 0)), taken(shown, 25, 3) | taken("g", 60, 4)
    assert not learner.correct(images).corrected


def test_frames_of_one_scene_are_not_kept(files):
    frame = taken("a", 1, 3, 2 * VEIL)["a"][0].clip(0, 200)
    with pytest.raises(package.AdbicError, match="the same image"):
        Learner.load(files[0]).correct([frame + shade for shade in range(25)])


def test_an_inbox_of_few_classes_changes_no_answer_and_replaces_no_better_one(files):
    learner, few = Learner.load(files[0]), taken("bc", 30, 4, 2 * VEIL)
    before = scores(learner)
    assert "too few" in learner.correct(few).reason and learner.drift(few).unknown < 50
    np.testing.assert_allclose(scores(learner), before, atol=1e-5)
    learner.correct(files[1])
    for images in (
        taken("bc", 30, 4, VEIL),
        taken(OLD, 30, 4, VEIL),
        taken(NAMES, 5, 4),
        unrelated(40),
    ):
        assert not learner.correct(images).corrected and top1(learner) > 98


def test_an_adapted_model_learns_on_and_forgets_its_inbox(tmp_path):
    learned(taken(OLD, 30, 0)).save(model := tmp_path / "m.onnx")
    inbox = written(tmp_path / "inbox", taken(NAMES[:8], 15, 3, VEIL))
    more = written(tmp_path / "more", taken("gh", 8, 1, VEIL))
    said = adbic("train", more, "--from", model, "--out", model, "--unlabelled", inbox)
    assert "new camera" not in said.out and "old classes" not in said.out
    content = model.read_bytes()
    adbic("train", more, "--from", model, "--out", model, "--unlabelled", inbox)
    assert model.read_bytes() == content
    (learner := learned(taken(OLD, 30, 0), taken("i", 5, 2, VEIL))).merge(
        model, base=learned(taken(OLD, 30, 0))
    )
    assert learner.model.head.inbox
    assert top1(learner) > 95
    assert "adapted no more" in adbic("forget", model, inbox / "a/0.png", "--out", model).err
    assert storage.load(model).head.inbox is None
    assert adbic("correct", model, inbox, "--out", model, "--json").json["images"] == 119


def test_an_inbox_of_one_camera_does_not_vouch_for_another():
    (learner := learned(taken(OLD, 30, 0))).correct(taken(OLD, 15, 3, VEIL))
    review = learner.learn(taken(NEW, 10, 1, VEIL[::-1]))
    assert "new camera" in [each.kind for each in review.doubts]


def test_too_few_images_give_no_file(files, tmp_path):
    model, inbox = files
    out, more = tmp_path / "out.onnx", written(tmp_path / "more", taken("a", 5, 7))
    refused("correct", model, inbox / "a", "--out", out, says=[inbox / "a", "20", "has 15"])
    refused("train", more, "--from", model, "--unlabelled", inbox / "a", "--out", out, says=["15"])
    refused("drift", model, *[inbox / "a/0.png"] * 30, says=["20 different"])
    Learner.load(model).export(plain := tmp_path / "plain.onnx")
    refused("drift", plain, inbox, says=[plain, "--learnable"])
    assert not out.exists()


@pytest.mark.slow
def test_adapting_needs_no_torch(files):
    program = "import sys; sys.modules['torch'] = None;from adbic.cli.main import main; main()"
    for words in (["drift", *files], ["correct", *files, "--out", files[0]]):
        subprocess.run([sys.executable, "-c", program, *words], check=True)
    assert top1(Learner.load(files[0])) > 98
