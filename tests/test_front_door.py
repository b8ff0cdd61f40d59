import inspect
import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest

import adbic
from adbic_trainers.settings import Settings


def test_importing_it_loads_nothing_that_learns():
    program = "import adbic, sys; adbic.Classifier; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "onnx", "click", "adbic_models", "adbic_trainers"} & set(loaded)


def test_every_name_is_there_and_every_option_is_a_keyword():
    assert all(callable(getattr(adbic, name)) for name in adbic.__all__)
    keywords = inspect.signature(adbic.Learner).parameters
    assert keywords.keys() == {each.name for each in fields(Settings)}
    adbic.Learner(epochs=np.int64(2), flip=np.False_)


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: adbic.Learner(epochs="3"), "epochs cannot be the str"),
        (lambda: adbic.Learner(threads=True), "threads"),
        (lambda: adbic.Learner(flip="no"), "flip"),
        (lambda: adbic.Learner(epoch=3), "epoch"),
        (lambda: adbic.Learner.load(None), "path"),
        (lambda: adbic.Learner.load("m.onnx", seed=1.5), "seed"),
        (lambda: adbic.Learner().learn(7), "images"),
        (lambda: adbic.Learner().learn({"cat": 7}), "images"),
        (lambda: adbic.Learner().learn("photos", out=7), "out"),
        (lambda: adbic.Learner().forget(None), "images"),
        (lambda: adbic.Learner().remove(["a"]), "names"),
        (lambda: adbic.Learner().rename({"a": 1}), "old"),
        (lambda: adbic.Learner().merge(3), "others"),
        (lambda: adbic.Classifier("m.onnx", min_confidence="0.5"), "min_confidence"),
        (lambda: adbic.correct("m.onnx", "inbox", None), "out"),
        (lambda: adbic.import_model("a.onnx", "b.onnx", groups="3,2"), "groups"),
    ],
)
def test_a_wrong_type_is_adbics_error(call, says):
    with pytest.raises(adbic.AdbicError, match=says):
        call()
