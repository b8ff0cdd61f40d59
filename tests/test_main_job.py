"""The README's own commands, on real images."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

from support import DATA, ROOT, adbic, needs_data


@needs_data
def test_the_readmes_main_job_remembers_the_deleted_classes(tmp_path):
    section = (ROOT / "README.md").read_text().split("## The main job")[1].split("\n## ")[0]
    _setup, *commands = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    (program,) = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    with zipfile.ZipFile(DATA / "cifar20.zip") as archive:
        archive.extractall(tmp_path)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    there = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
    subprocess.run(["bash", "-e", "-c", "".join(commands)], check=True, **there)

    assert (
        len(subprocess.check_output([sys.executable, "-c", program], **there).splitlines()) == 1000
    )
    assert len((tmp_path / "answers.csv").read_text().splitlines()) == 1001
    report = adbic("eval", tmp_path / "m2.onnx", tmp_path / "cifar20/test", "--json").json
    assert min(report["groups"]) > 35  # Chance is 5.
    assert report["calibration_error"] < 10
