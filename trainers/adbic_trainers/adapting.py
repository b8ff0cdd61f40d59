"""`adbic.correct` and `adbic.drift`: what unlabelled images can do for a model's file."""

import logging
from pathlib import Path

from adbic_export import storage
from adbic_export.correcting import correct_model
from adbic_models.corrections.findings import Findings
from adbic_models.heads.gaussian import GaussianHead
from adbic_runtime.arguments import checks_types
from adbic_runtime.errors import AdbicError, StrPath
from adbic_runtime.files import locked
from adbic_runtime.imaging.labelled import Unlabelled
from adbic_runtime.kinds import Kind, kind_of
from adbic_trainers.inbox import Drift
from adbic_trainers.learner import Learner

log = logging.getLogger(__name__)


@checks_types
def correct(
    model: StrPath,
    images: Unlabelled,
    out: StrPath,
    *,
    threads: int | None = None,
    overwrite: bool = False,
) -> Findings:
    """Write `model` to `out`, adapted to the camera that the images come from.

    A model with no class statistics is corrected if it favours its newer classes. `images` are a
    folder, or a list of files, folders, PIL images and arrays.
    """
    if (kind := kind_of(model)) in (Kind.CHECKPOINT, Kind.LEARNABLE):
        with locked(out):
            learner = Learner.load(model, threads=threads)
            if learner.model and isinstance(learner.model.head, GaussianHead):
                if storage.kind_for(out) is kind or Path(out).suffix.lower() != ".onnx":
                    return learner.correct(images, out=out, overwrite=overwrite)
                storage.check_output(learner.model, out, Kind.MODEL)
                findings = learner.correct(images)
                learner.export(out, overwrite=overwrite)
                log.info("it only serves; for a model that learns on, end --out in .pt")
                return findings
    return correct_model(model, images, out, threads=threads, overwrite=overwrite)


@checks_types
def drift(model: StrPath, images: Unlabelled, *, threads: int | None = None) -> Drift:
    """Whether unlabelled images come from other conditions than `model` knows."""
    if kind_of(model) is Kind.OTHER_ONNX:
        raise AdbicError(f"{model}: is another tool's model, and holds no class statistics")
    return Learner.load(model, threads=threads).drift(images)
