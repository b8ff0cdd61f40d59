import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

from adbic.cli import rows
from adbic_runtime import Prediction, Table
from support import adbic, refused


def process(*args, blocked=(), **options):
    """The real command, on a machine that seems to lack the `blocked` packages."""
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked}));"
        "from adbic.cli.main import main; main()"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, *map(str, args)], **pipes | options)


def test_predict_writes_a_sorted_row_for_every_image(work, tmp_path):
    shutil.copytree(work / "test/red", tmp_path, dirs_exist_ok=True)
    (tmp_path / "1.png").write_bytes(b"")
    result = adbic("predict", work / "lucir1.onnx", tmp_path, "--top-k", 2, code=1)
    header, *table = csv.reader(io.StringIO(result.out))
    assert header == ["path", "label", "confidence", "error", "label_2", "confidence_2"]
    assert [row[0] for row in table] == [str(tmp_path / f"{index}.png") for index in range(4)]
    assert [row[1] for row in table] == ["red", "", "red", "red"]
    assert table[1][2:] == ["", "empty file", "", ""]


def test_names_stay_text_in_csv_and_on_a_terminal_and_exact_in_json(work, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = sorted(["=SUM(A1).png", 'a,"b".png', "esc\x1b[31m\n.png", "猫.png", "\udcff.png"])
    for name in names:
        shutil.copy(work / "test/red/0.png", name)
    table = list(csv.reader(io.StringIO(adbic("predict", work / "lucir2.onnx", *names).out)))
    shown = ["'=SUM(A1).png", 'a,"b".png', r"esc\x1b[31m\n.png", "猫.png", r"\udcff.png"]
    assert [row[0] for row in table[1:]] == shown
    adbic("predict", work / "lucir2.onnx", *names, "--out", "rows.jsonl")
    lines = (tmp_path / "rows.jsonl").read_text().splitlines()
    assert [json.loads(line)["path"] for line in lines] == names
    screen = io.StringIO()
    rows.table_writer(screen, 1, 5)(rows.as_row(Prediction("\x1b]0;", "\x07", 0.5), 1))
    assert screen.getvalue().splitlines()[1].split() == [r"\x07", "50.0%", r"\x1b]0;"]


def test_when_nothing_can_be_done_the_old_output_stays(work, tmp_path):
    out, model = tmp_path / "rows.csv", work / "lucir2.onnx"
    out.write_text("old")
    refused("predict", model, tmp_path, "--out", out, says=[tmp_path, "no images"])
    refused("predict", model, "gone", "--out", out, says=["gone", "no such file"])
    (tmp_path / "empty.jpg").touch()
    refused("predict", model, tmp_path, "--out", out, says=["empty.jpg", "empty file"])
    assert out.read_text() == "old"


def test_a_table_must_suit_the_model(work, tmp_path):
    Table(np.ones(4), {"method": "lwf"}).save(tmp_path / "lwf.npz")
    for model, table, cause in [
        ("ft-folded.onnx", work / "table.npz", "already corrected"),
        ("lucir2.onnx", work / "table.npz", "already corrected"),
        ("ft-raw.onnx", tmp_path / "lwf.npz", "made for lwf"),
    ]:
        refused("predict", work / model, work / "test", "--params", table, says=[model, cause])
    refused("predict", work / model, work / "test", "--params", "x.npz", says=["x.npz", "no such"])


@pytest.mark.parametrize("name", ["lucir2.onnx", "lucir2.pt", "table.npz"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.99])
def test_cut_off_files_are_refused(work, tmp_path, name, kept):
    data = (work / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(len(data) * kept)])
    refused("inspect", tmp_path / name, says=[name, "cut off"])


def test_foreign_and_newer_models_are_refused(work, tmp_path):
    model = onnx.load(work / "ft-raw.onnx")
    for metadata, cause in [
        ({}, "not one that adbic"),
        ({"adbic_format_version": "9"}, "version 9"),
    ]:
        onnx.helper.set_model_props(model, metadata)
        onnx.save(model, tmp_path / "m.onnx")
        refused("predict", tmp_path / "m.onnx", work / "test", says=["m.onnx", cause])
    refused("predict", work / "ft2.pt", work / "test", says=["ft2.pt", "is a checkpoint"])


def test_inspect_tells_files_apart(work):
    model, checkpoint, table = (
        adbic("inspect", work / name, "--json").json
        for name in ("lucir2.onnx", "ft1.pt", "table.npz")
    )
    assert (model["correction"], model["group_sizes"]) == ("realign", [3, 2])
    assert (checkpoint["kind"], checkpoint["method"], checkpoint["states"]) == (
        "checkpoint",
        "ft",
        1,
    )
    assert (table["kind"], table["floats"]) == ("table", 4)


def test_eval_counts_what_predict_answers(work):
    report = adbic("eval", work / "ft-raw.onnx", work / "test", "--json").json
    table = csv.DictReader(io.StringIO(adbic("predict", work / "ft-raw.onnx", work / "test").out))
    right = [row["label"] for row in table if row["path"].split(os.sep)[-2] == row["label"]]
    assert report["accuracy"] == pytest.approx(100 * len(right) / 20)
    assert report["groups"][1] == 100 * (right.count("cyan") + right.count("yellow")) / 8


def test_the_runtime_needs_no_torch_and_other_commands_name_their_extra(work):
    lean = ["torch", "torchvision", "timm", "onnx", "sklearn"]
    for args in (["--help"], ["predict", work / "lucir2.onnx", work / "test"]):
        child = process(*args, blocked=lean)
        assert child.communicate()[1] == "" and child.returncode == 0
    for extra, args in [
        ("train", ["train", work / "test", "--out", work / "never.pt"]),
        ("export", ["export", "--model", work / "ft2.pt"]),
    ]:
        child = process(*args, blocked=lean)
        assert f"pip install '.[{extra}]'" in child.communicate()[1] and child.returncode == 2


def test_a_closed_pipe_ends_quietly(work):
    child = process("predict", work / "lucir2.onnx", work / "test")
    child.stdout.close()
    assert (child.stderr.read(), child.wait()) == ("", 141)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_one_line(work):
    with open("/dev/full", "w") as full:
        child = process("predict", work / "lucir2.onnx", work / "test", stdout=full)
    assert child.communicate()[1] == "error: standard output: No space left on device\n"
    assert child.returncode == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_leaves_the_old_output_and_nothing_else(work, tmp_path, how):
    (tmp_path / "images").mkdir()
    for index in range(5000):
        (tmp_path / f"images/{index}.png").symlink_to(work / "test/red/0.png")
    out = tmp_path / "rows.csv"
    out.write_text("old")
    child = process("predict", work / "lucir2.onnx", tmp_path / "images", "--out", out)
    while not any(each.stat().st_size for each in tmp_path.glob(".*.partial")):  # Rows are out.
        assert child.poll() is None
        time.sleep(0.005)
    child.send_signal(how)
    assert (child.communicate(timeout=60)[1], child.returncode) == ("interrupted\n", 130)
    assert out.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_a_doubtful_image_is_unknown(work, tmp_path):
    Table([0, 1, 0, 0]).save(tmp_path / "flat.npz")  # Every confidence is e / (3e + 2) = 0.268.
    command = "predict", work / "ft-raw.onnx", work / "test/red/0.png", "--params"
    for least, label in [(0.26, "blue"), (0.27, "unknown")]:
        rows = adbic(*command, tmp_path / "flat.npz", "--min-confidence", least).out.splitlines()
        assert rows[1].split(",")[1] == label
