"""The serving examples answer as the runtime does, on a model of real digits."""

import runpy
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from adbic_runtime import Classifier
from support import ROOT, adbic, write_classes

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def case(demo, tmp_path_factory):
    """The model, and its answers on ten digits at the model's size and ten that need cropping."""
    folder, model = tmp_path_factory.mktemp("digits"), demo[0] / "digits.onnx"
    for digit in range(10):
        image = Image.open(min((demo[0] / f"digits-test/{digit}").iterdir()))
        image.resize((32, 32), Image.Resampling.BILINEAR).save(folder / f"ready{digit}.png")
        wide = Image.new("L", (160, 128))
        wide.paste(image.resize((128, 128), Image.Resampling.BILINEAR), (16, 0))
        wide.save(folder / f"wide{digit}.png")
    return model, list(Classifier(model).predict_many(folder))


def assert_matches(answers, predictions):
    assert [label for label, _ in answers] == [each.label for each in predictions]
    for (_, confidence), each in zip(answers, predictions, strict=True):
        resized = "wide" in each.path
        assert float(confidence) == pytest.approx(each.confidence, abs=0.1 if resized else 2e-4)


def test_the_service(case, monkeypatch):
    monkeypatch.setenv("MODEL", str(case[0]))
    client = TestClient(runpy.run_path(EXAMPLES / "service.py")["app"])
    replies = [client.post("/predict", content=Path(each.path).read_bytes()) for each in case[1]]
    assert_matches([(each.json()["label"], each.json()["confidence"]) for each in replies], case[1])
    empty = client.post("/predict", content=b"")
    assert (empty.status_code, empty.json()) == (422, {"detail": "empty file"})
    assert client.post("/predict", content=bytes(50_000_001)).status_code == 413


def test_plain_onnxruntime(case):
    command = [sys.executable, EXAMPLES / "plain_onnxruntime.py", case[0]]
    lines = subprocess.check_output([*command, *(each.path for each in case[1])], text=True)
    assert_matches([line.split("\t")[:2] for line in lines.splitlines()], case[1])


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
@pytest.mark.network
def test_the_browser_page(case, page, tmp_path):
    for name in ("index.html", "package.json"):
        shutil.copy(EXAMPLES / "browser" / name, tmp_path)
    subprocess.run(["npm", "install", "--silent", "--no-audit"], cwd=tmp_path, check=True)
    shutil.copy(case[0], tmp_path / "model.onnx")
    (tmp_path / "model.json").write_text(adbic("inspect", case[0], "--json").out)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}")
        page.set_input_files("input:enabled", [each.path for each in case[1]])
        page.locator("li").nth(len(case[1]) - 1).wait_for()
        server.shutdown()
    assert_matches([row.split()[1:] for row in page.locator("li").all_inner_texts()], case[1])


@pytest.mark.slow
def test_the_service_is_taught_and_follows_its_file(tmp_path, monkeypatch):
    model = tmp_path / "m.onnx"
    write_classes(tmp_path / "first", ["blue", "red"], 6)
    adbic("train", tmp_path / "first", "--out", model, "--epochs", 1)
    write_classes(tmp_path, ["green", "yellow", "pink"], 6)
    monkeypatch.setenv("MODEL", str(model))
    monkeypatch.setenv("TEACH_TOKEN", "secret")

    def teach(name, token="secret", count=5):
        photos = [("photos", (tmp_path / name / f"{n}.png").read_bytes()) for n in range(count)]
        headers = {"authorization": f"Bearer {token}"}
        return client.post("/teach", data={"label": name}, files=photos, headers=headers)

    def answer(name):
        reply = client.post("/predict", content=(tmp_path / name / "5.png").read_bytes())
        return reply.json()["label"]

    with TestClient(runpy.run_path(EXAMPLES / "service.py")["app"]) as client:
        assert (teach("green", "guess").status_code, teach("green", count=1).status_code) == (
            403,
            422,
        )
        with ThreadPoolExecutor() as pool:
            assert [each.status_code for each in pool.map(teach, ["green", "yellow"])] == [200, 200]
        assert [answer("green"), answer("yellow")] == ["green", "yellow"]
        adbic("edit", model, "--rename", "green", "lime", "--out", model)
        deadline = time.monotonic() + 30
        while answer("green") != "lime":
            assert time.monotonic() < deadline
            time.sleep(0.1)
