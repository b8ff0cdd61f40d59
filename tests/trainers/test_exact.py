"""Whatever is done, in whatever order, the model is that of learning its final ledger at once."""

import copy
import random
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest

from adbic import AdbicError, Learner
from adbic_models.ledger import fingerprint
from adbic_models.readout import unit_length
from adbic_runtime.imaging.reader import read_image
from pretrained import TINY, arrays, tiny_weights
from support import COLOURS, adbic, refused

NAMES = list(COLOURS)
POOL = [image for name in NAMES for image in arrays(name, 30)]  # 30 in a row are of one colour


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact")
    learner = Learner(TINY, weights=tiny_weights(folder))
    learner.learn({NAMES[k]: POOL[30 * k : 30 * k + 7] for k in range(3)}, out=folder / "m.onnx")
    return folder / "m.onnx"


@pytest.fixture(scope="module")
def unit(start):
    learner = Learner.load(start)
    return unit_length(np.array([learner.features(each) for each in POOL], "f8"))


def scatter(rows):
    return (rows - rows.mean(0)).T @ (rows - rows.mean(0)) if len(rows) else 0


@dataclass
class Truth:
    """What a site should know, kept without any of adbic's code."""

    labels: dict  # by the image's place in POOL
    left: object = 0  # What `remove` leaves: the scatter of each removed class about its own mean.
    fates: dict = field(default_factory=dict)  # of the classes of the last merge, if edited

    def of(self, name):
        return [image for image, label in self.labels.items() if label == name]

    def edited(self, names, unit):
        dropped = sum(scatter(unit[self.of(name)]) for name, new in names.items() if new is None)
        labels = {image: names.get(label, label) for image, label in self.labels.items()}
        fates = {key: names.get(now, now) for key, now in self.fates.items()}
        return Truth({k: v for k, v in labels.items() if v}, self.left + dropped, fates)

    def restarted(self):
        return Truth(self.labels, self.left, {name: name for name in self.labels.values()})


def merged(first, second, base, unit):
    final = {}
    for name in base.fates:
        edits = [each.fates[name] for each in (first, second) if each.fates[name] not in (name, "")]
        final[name] = None if None in edits else [*edits, name][0]
    first, second, base = (
        each.edited({each.fates[name]: final[name] for name in final}, unit)
        for each in (first, second, base)
    )
    labels = {}
    for image in first.labels | second.labels:
        ours, theirs = first.labels.get(image), second.labels.get(image)
        labels[image] = theirs if ours == base.labels.get(image) else ours
    labels = {image: label for image, label in labels.items() if label}
    return Truth(labels, first.left + second.left - base.left).restarted()


def assert_true_to(truth, learner, unit, hashes):
    model, statistics = learner.model, learner.model.head.statistics
    live = model.ledger.entries[model.ledger.entries["label"] >= 0]
    recorded = sorted((each["hash"], model.class_names[each["label"]]) for each in live)
    assert recorded == sorted((hashes[image], name) for image, name in truth.labels.items())
    members = [unit[truth.of(name)] for name in model.class_names]
    assert statistics.counts.tolist() == list(map(len, members))
    np.testing.assert_allclose(statistics.means, [each.mean(0) for each in members], atol=2e-6)
    expected = sum(map(scatter, members)) + truth.left
    total = statistics.covariance * statistics.images
    np.testing.assert_allclose(total, expected, atol=1e-4 * np.abs(expected).max())


def act(action, learner, truth, last, rng, unit):
    """Do it, and return what is then true."""
    names, known = learner.class_names, list(truth.labels)
    if action in ("learn", "retry", "relabel"):
        colour = rng.randrange(len(NAMES))
        some = rng.sample(range(30 * colour, 30 * colour + 30), rng.choice([1, 4, 5]))
        step = dict.fromkeys(some, NAMES[colour])
        if action == "relabel":
            step = {image: rng.choice(names) for image in rng.sample(known, rng.choice([1, 3]))}
        step = last.get("step", step) if action == "retry" else step
        last["step"] = step
        learner.learn({n: [POOL[k] for k in step if step[k] == n] for n in set(step.values())})
        return Truth(truth.labels | step, truth.left, truth.fates)
    name, other = rng.sample(names, 2)
    if action == "forget":
        some = rng.choice([truth.of(name), rng.sample(known, 1), rng.sample(known, 2)])
        assert not learner.forget([POOL[image] for image in some]).errors
        labels = {image: label for image, label in truth.labels.items() if image not in some}
        fates = {
            k: now if now in [None, *labels.values()] else "" for k, now in truth.fates.items()
        }
        return Truth(labels, truth.left, fates)
    edits = {
        "rename": rng.choice([{name: rng.choice(["x", "y", *NAMES])}, {name: other, other: name}]),
        "remove": {name: None},
        "join": {name: other},
    }[action]
    if action == "rename":
        learner.rename(edits)
    elif action == "remove":
        learner.remove(name)
    else:
        learner.merge_classes(name, other)
    return truth.edited(edits, unit)


@pytest.mark.slow
def test_any_sequence_gives_the_final_ledgers_model_or_changes_nothing(start, unit, tmp_path):
    origin, done = Learner.load(start), Counter()
    hashes = [fingerprint(read_image(each, origin.model.backbone.preprocessing)) for each in POOL]
    actions = {"learn": 6, "retry": 1, "relabel": 2, "forget": 3, "merge": 4}
    actions |= dict.fromkeys(["rename", "remove", "join"], 0.7)
    for seed in range(30):
        rng, base, last = random.Random(seed), origin, {}
        common = Truth({30 * k + at: NAMES[k] for k in range(3) for at in range(7)}).restarted()
        sites, truths = [copy.copy(base), copy.copy(base)], [common, common]
        for action in rng.choices(list(actions), list(actions.values()), k=25):
            at = rng.randrange(2)
            learner, before = sites[at], sites[at].model
            try:
                if action == "merge":
                    learner.merge(sites[1 - at], base=base)
                    common = merged(truths[at], truths[1 - at], common, unit)
                    base, sites[1 - at] = copy.copy(learner), copy.copy(learner)
                    truths = [common, common]
                else:
                    truths[at] = act(action, learner, truths[at], last, rng, unit)
            except AdbicError:
                done[f"refused {action}"] += 1
                assert learner.model is before
            else:
                done[action] += 1
            assert_true_to(truths[at], learner, unit, hashes)
        sites[0].save(tmp_path / "m.onnx", overwrite=True)
        assert_true_to(truths[0], Learner.load(tmp_path / "m.onnx"), unit, hashes)
    assert min(done[action] for action in actions) >= 10, done
    assert done["merge"] > 2 * done["refused merge"] > 0, done


@pytest.mark.slow
def test_three_sites_merged_each_month_for_two_years(start, tmp_path):
    both, at_once, files = tmp_path / "both.onnx", Learner.load(start), []
    both.write_bytes(start.read_bytes())
    everything = []
    for month in range(24):
        files = [tmp_path / f"{site}.onnx" for site in range(3)]
        for site, path in enumerate(files):
            name = NAMES[(month + site) % len(NAMES)]
            everything.append({name: arrays(name, 4, seed=1 + 3 * month + site)})
            Learner.load(both).learn(everything[-1], out=path)
        if month:  # The base of the first month would count every later one three times.
            version = Learner.load(both).version
            refused("merge", *files, "--base", start, "--out", both, says=[version, "--base"])
        adbic("merge", *files, "--base", both, "--out", both)
    at_once.learn(*everything)
    ours, test = (
        Learner.load(both),
        [*POOL[::3], *(a // 2 + b // 2 for a, b in zip(POOL, POOL[40:], strict=False))],
    )
    assert ours.model.ledger.counts() == at_once.model.ledger.counts()
    assert [ours.predict(each).label for each in test] == [at_once.predict(e).label for e in test]


def sites_from(start):
    return Learner.load(start), Learner.load(start)


@pytest.mark.parametrize("order", [1, -1])
def test_edits_since_the_base_carry_over_in_either_order(start, order):
    north, south = sites_from(start)
    north.learn({"blue": [POOL[30]], "pink": arrays("pink", 5)})
    north.rename("blue", "navy")
    north.remove("green")
    south.learn({"blue": POOL[10:12], "green": POOL[70:72]})
    south.forget(POOL[31])
    first, second = [north, south][::order]
    first.merge(second, base=start)
    assert first.model.ledger.counts() == {"navy": 10, "cyan": 5, "pink": 5}


def test_a_merge_does_not_bring_a_forgotten_image_back(start, tmp_path):
    north, south = sites_from(start)
    north.learn({"blue": POOL[10:13]})
    south.learn({"blue": [POOL[10], POOL[20]]})
    with pytest.raises(AdbicError, match="both learned 1 of the same images"):
        north.merge(south)
    north.forget(POOL[10])
    with pytest.raises(AdbicError, match="1 images that the other has forgotten"):
        north.merge(south)
    south.forget(POOL[10])
    north.merge(south)
    north.merge(start)
    assert north.model.ledger.counts()["blue"] == 10


def test_what_both_sites_forgot_is_forgotten_in_the_base_too(start):
    (north, south), base = sites_from(start), Learner.load(start)
    for learner, other in [(north, 10), (south, 11)]:
        learner.learn({"blue": [POOL[other]]})
        learner.forget(POOL[0])
    with pytest.raises(AdbicError, match="forget them in the base"):
        north.merge(south, base=base)
    with pytest.raises(AdbicError, match="does not come from the base"):
        north.merge(south, base=north)
    base.forget(POOL[0])
    north.merge(south, base=base)
    assert north.model.ledger.counts()["blue"] == 8


@pytest.mark.parametrize("step", [{"blue": [POOL[20]]}, {"red": POOL[:7]} | {"blue": POOL[7:12]}])
def test_forgetting_a_step_restores_the_scores(start, step):
    learner, before = sites_from(start)
    step = {name: [255 - each for each in images] for name, images in step.items()}
    learner.learn(step)
    forgotten = learner.forget(step)
    assert (forgotten.removed_classes, forgotten.errors) == (list(step.keys() - {"blue"}), [])
    assert (learner.model.ledger.groups, learner.model.state) == (before.model.ledger.groups, 1)
    for image in POOL[::20]:
        then, now = before.predict(image).scores, learner.predict(image).scores
        np.testing.assert_allclose(now, then, atol=1e-3 * np.abs(then).max())


def test_two_classes_of_one_site_do_not_become_one_by_the_others_rename(start):
    north, south = sites_from(start)
    north.rename("blue", "navy")
    south.learn({"navy": arrays("pink", 5)})
    with pytest.raises(AdbicError, match="new class navy"):
        north.merge(south)
