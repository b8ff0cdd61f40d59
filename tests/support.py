"""Images and commands for the tests."""

import contextlib
import io
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from adbic.cli import main, running

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="../shared/data is absent")

COLOURS = {
    "blue": (40, 40, 210),
    "cyan": (40, 200, 200),
    "green": (40, 200, 40),
    "pink": (220, 60, 200),
    "red": (210, 40, 40),
    "yellow": (210, 210, 40),
}
OLD, NEW = ["blue", "green", "red"], ["cyan", "yellow"]


def write_classes(folder, names, each, seed=0):
    """Noisy squares of a colour: real files that a few steps of training tell apart."""
    rng = np.random.default_rng(seed)
    for name in names:
        (folder / name).mkdir(parents=True)
        for index in range(each):
            pixels = COLOURS[name] + rng.normal(0, 15, 3) + rng.normal(0, 25, (32, 32, 3))
            Image.fromarray(pixels.clip(0, 255).astype("u1")).save(folder / name / f"{index}.png")
    return folder


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def adbic(*args, code=0):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = running.execute(main.adbic, [str(each) for each in args])
    out.seek(0)
    result = Result(status, out.read(), err.getvalue())
    assert result.code == code, result.err
    return result


def refused(*args, says):
    """The command exits 2 with one line of error, which holds every part of `says`."""
    errors = [line for line in adbic(*args, code=2).err.splitlines() if line.startswith("error: ")]
    assert len(errors) == 1
    for part in says:
        assert str(part) in errors[0]


LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
TWO_NODES = """
import sys
from ray._private.node import Node
from ray.cluster_utils import Cluster

# Even with no dashboard and no usage statistics, it would ask clouds' metadata addresses.
assert Node.start_api_server
Node.start_api_server = lambda *args, **options: None
cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", object_store_memory=10**8)
print(cluster.address, flush=True)
sys.stdin.read()
"""
