"""A Classifier in a long-lived process: damage, new versions, forks and pickles."""

import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest

from adbic_runtime import AdbicError, Classifier, Table
from adbic_runtime.files import atomic_write
from adbic_runtime.serving.checksum import checksummed
from adbic_runtime.serving.parallel import cpu_quotas
from painted import painted_model
from support import ROOT

RED = np.full((4, 4, 3), (255, 0, 0), "u1")
FIRST, SECOND = ["blue", "red"], ["green", "pink", "blue"]


def put(path, content):
    with atomic_write(path) as stream:
        stream.write(content)
    return path


@pytest.fixture
def file(tmp_path):
    return put(tmp_path / "m.onnx", painted_model(FIRST))


def test_damage_anywhere_in_a_model_is_refused(file):
    content = file.read_bytes()
    for place in range(0, len(content) - 1, 7):
        file.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        if place < len(content) - 22:
            with pytest.raises(AdbicError, match=r"m\.onnx: is damaged"):
                Classifier(file)
    file.write_bytes(content[:-100] + bytes(100))
    with pytest.raises(AdbicError, match="damaged"):
        Classifier(file)


def test_a_model_that_another_tool_edited_opens_and_can_be_checksummed_again(file):
    model = onnx.load(file)
    onnx.checker.check_model(model)
    model.metadata_props.add(key="owner", value="me")
    for content in (model.SerializeToString(), b"".join(checksummed([model.SerializeToString()]))):
        assert Classifier(put(file, content)).predict(RED).label == "red"


def test_a_new_version_is_taken_with_no_answer_dropped_or_mixed(file):
    def ask():
        seen = set()
        while not done.is_set():
            for each in (model.predict(RED), *model.predict_many([RED] * 3)):
                seen.add((each.label, tuple(each.class_names), len(each.scores)))
        return seen

    model, done = Classifier(file, threads=2), threading.Event()
    assert not model.reload()
    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(ask) for _ in range(2)]
        try:
            for names in [SECOND, FIRST] * 4:
                put(file, painted_model(names))
                assert model.reload() and model.predict(RED).class_names == names
        finally:
            done.set()
    answers = set().union(*(each.result() for each in askers))
    assert answers == {("red", tuple(FIRST), 2), ("pink", tuple(SECOND), 3)}


def test_a_refused_version_leaves_the_old_one_answering(file, tmp_path):
    model = Classifier(file)
    file.write_bytes(painted_model(SECOND)[:-50])
    with pytest.raises(AdbicError, match="cut off"):
        model.reload()
    assert model.predict(RED).label == "red"
    assert model.reload(put(tmp_path / "next.onnx", painted_model(SECOND)))
    assert (model.predict(RED).label, model.path) == ("pink", str(tmp_path / "next.onnx"))


def test_a_pickle_carries_the_model_and_its_table(tmp_path):
    file = put(tmp_path / "m.onnx", painted_model(FIRST, group_sizes=[1, 1]))
    model = Classifier(file, Table([1, 99, 1, 0]), threads=2)
    assert model.predict(RED).label == "blue"
    stored = pickle.dumps(model)
    file.unlink()
    twice = pickle.loads(pickle.dumps(pickle.loads(stored)))
    np.testing.assert_array_equal(twice.predict(RED).scores, model.predict(RED).scores)


FORK = """
import os, signal, sys, numpy
from adbic_runtime import Classifier
model, red = Classifier(sys.argv[1], threads=4), numpy.full((4, 4, 3), (255, 0, 0), "u1")
model.predict(red)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(20)
print(model.predict(red).label, *(each.label for each in model.predict_many([red])))
del model
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_answers_and_exits(file):
    assert subprocess.check_output([sys.executable, "-c", FORK, file], text=True) == "red red\n"


def test_a_provider_that_fails_to_load_is_not_quietly_replaced(file, monkeypatch):
    """As onnxruntime-gpu does without CUDA: it lists the provider, and then runs on the CPU."""
    opened, cuda = onnxruntime.InferenceSession, "CUDAExecutionProvider"
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [cuda])
    monkeypatch.setattr(onnxruntime, "InferenceSession", lambda path, *_, **__: opened(path))
    with pytest.raises(AdbicError, match=f"{cuda} failed to load"):
        Classifier(file, providers=[cuda])


# It stops at the import, so that nothing is sent even if the test fails.
TELEMETRY = """
import os, sys
def stop(event, args):
    if event == "import" and args[0].startswith("onnxruntime"):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(stop)
"""


@pytest.mark.parametrize(
    ("line", "chosen"),
    [
        ("import adbic_runtime; adbic_runtime.Classifier(sys.executable)", None),
        ("import adbic_runtime; adbic_runtime.Classifier(sys.executable)", "0"),
        ("import adbic_export; import onnxruntime", None),
        (f"exec(open({str(ROOT / 'examples/plain_onnxruntime.py')!r}).read())", None),
    ],
)
def test_telemetry_is_off_before_onnxruntime_loads_unless_chosen(line, chosen):
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    env |= {"ORT_DISABLE_TELEMETRY": chosen} if chosen else {}
    found = subprocess.check_output([sys.executable, "-c", TELEMETRY + line], env=env, text=True)
    assert found.strip() == (chosen or "1")


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/pods/a", {"pods/cpu.max": "300 100", "pods/a/cpu.max": "max 100"}, [3]),
        (
            "4:cpu,cpuacct:/docker/a",
            {"cpu/cpu.cfs_quota_us": "50\n", "cpu/cpu.cfs_period_us": "100"},
            [1],
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_a_containers_quota_is_found(tmp_path, groups, files, cores):
    put(tmp_path / "proc/self/cgroup", groups.encode())
    for name, text in files.items():
        put(tmp_path / "sys/fs/cgroup" / name, text.encode())
    assert list(cpu_quotas(tmp_path)) == cores
