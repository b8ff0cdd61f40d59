import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright

from adbic_runtime import Table
from support import COLOURS, LOOPBACK, NEW, OLD, TWO_NODES, adbic, write_classes

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

SLOW_FIXTURES = {"browser", "cluster", "dataset", "demo", "survey"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is as slow, and as much in need of the network, as its fixtures."""
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
        if "wheel" in item.fixturenames:
            item.add_marker("network")


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    """Two states of ft (a linear head) and lucir (a cosine head), exported raw and with a table."""
    from adbic_export.exporter import export_model
    from adbic_export.storage import load
    from adbic_models.heads.imported import ImportedHead

    folder = tmp_path_factory.mktemp("work")
    write_classes(folder / "test", OLD + NEW, 4, seed=1)
    Table(np.array([1.5, 0.25, 0.5, -1.0])).save(folder / "table.npz")
    for state, names in enumerate([OLD, NEW], 1):
        images = write_classes(folder / "images", names, 8)
        for method in ("ft", "lucir"):
            how = ["--from", folder / f"{method}1.pt"] if state == 2 else ["--method", method]
            epochs = 25 if state == 1 else 3
            adbic(
                "train", images, "--out", folder / f"{method}{state}.pt", "--epochs", epochs, *how
            )
        shutil.rmtree(images)
    for method in ("ft", "lucir"):
        export = "export", "--model", folder / f"{method}2.pt", "--out"
        adbic(*export, folder / f"{method}-raw.onnx", "--correction", "none")
        # The table is arbitrary, so statistics might show it to be harmful.
        model = load(folder / f"{method}2.pt")
        bare = replace(model, head=ImportedHead.of(model.head.readout))
        folded = folder / f"{method}-folded.onnx"
        export_model(bare, method, folded, given_table=Table.load(folder / "table.npz"))
    for name in ("lucir1.pt", "lucir2.pt"):
        adbic("export", "--model", folder / name)
    return folder


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo's folder, whose model learned real digits in two states, and what it printed."""
    folder = tmp_path_factory.mktemp("demo")
    return folder, adbic("demo", "--out", folder).out


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    write_classes(folder / "train", COLOURS, 6)
    write_classes(folder / "test", COLOURS, 3, seed=1)
    return folder


@pytest.fixture(scope="session")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page on which any script error or dialog fails the test."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="session")
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", TWO_NODES], env=os.environ | LOOPBACK, **pipes
    ) as nodes:
        yield nodes.stdout.readline().strip(), nodes.pid


@pytest.fixture
def joined_cluster(cluster, monkeypatch):
    """Its address, for a command in this process."""
    for key, value in LOOPBACK.items():
        monkeypatch.setenv(key, value)
    return cluster[0]
