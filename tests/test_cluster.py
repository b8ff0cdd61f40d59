"""Ray, on a cluster of two nodes on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from adbic_export.storage import load
from adbic_runtime import Table
from pretrained import TINY, arrays, tiny_weights, written
from support import LOOPBACK, adbic, refused

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds workers through /proc")


def start(cluster, *args, cwd):
    command = [Path(sys.executable).with_name("adbic"), *map(str, args), "--ray", cluster[0]]
    return subprocess.Popen(command, cwd=cwd, env=os.environ | LOOPBACK)


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


def kill_a_busy_worker(cluster, client, task):
    """Only among this cluster's own processes. Ray names a worker after its task."""
    while client.poll() is None:
        with suppress(OSError):  # Processes come and go.
            for pid in descendants(cluster[1]):
                if Path(f"/proc/{pid}/cmdline").read_text().startswith(f"ray::{task}"):
                    return os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    pytest.fail("no worker was seen at work")


def test_rows_equal_the_local_runs_though_a_worker_is_killed(cluster, work, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = sorted(work.glob("test/*/*.png"))
    (tmp_path / "images").mkdir()
    for index in range(3000):
        (tmp_path / f"images/{index}.png").symlink_to(images[index % len(images)])
    (tmp_path / "images/broken.png").touch()
    command = "predict", work / "ft-raw.onnx", "images", "--params", work / "table.npz"
    command += "--top-k", 2, "--min-confidence", 0.5, "--out"
    adbic(*command, "local.jsonl", code=1)
    client = start(cluster, *command, "spread.jsonl", cwd=tmp_path)
    kill_a_busy_worker(cluster, client, "_task")
    assert client.wait(120) == 1
    assert (tmp_path / "spread.jsonl").read_text() == (tmp_path / "local.jsonl").read_text()


def test_transfer_spreads_its_references_and_survives_a_lost_worker(cluster, dataset, tmp_path):
    command = ["transfer", dataset, "--states", 2, "--classes", 4, "--references", 2]
    client = start(
        cluster, *command, "--method", "ft", "--epochs", 1, "--out", "refs", cwd=tmp_path
    )
    kill_a_busy_worker(cluster, client, "_run_in_worker")
    assert client.wait(180) == 0
    assert len(Table.load(tmp_path / "refs/table.npz").metadata["references"]) == 2


def test_a_lesson_on_the_cluster_equals_a_local_one(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classes = {name: arrays(name, 30) for name in ("blue", "green", "red")}
    classes["red"] += classes["red"][:2]  # Another task meets these again.
    (written(tmp_path / "images", classes) / "green/broken.png").touch()
    command = "train", "images", "--backbone", TINY, "--weights", tiny_weights(tmp_path), "--out"
    adbic(*command, "local.pt", code=1)
    assert start(cluster, *command, "spread.pt", cwd=tmp_path).wait(180) == 1
    local, spread = (load(name) for name in ("local.pt", "spread.pt"))
    assert spread.head.statistics.counts.tolist() == [30, 30, 30]
    np.testing.assert_array_equal(spread.ledger.hashes(), local.ledger.hashes())
    scale = np.abs(local.head.readout.weight).max()
    np.testing.assert_allclose(
        spread.head.readout.weight, local.head.readout.weight, atol=0.02 * scale
    )


def test_a_wrong_address_is_refused_at_once(work):
    command = "predict", work / "ft-raw.onnx", work / "test", "--ray"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        refused(*command, address, says=[address, "cannot join"])
    refused(*command, "127.0.0.1", says=["give HOST:PORT"])
