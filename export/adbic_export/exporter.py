"""From a model that can learn to one checked ONNX file."""

import logging
import os
from dataclasses import replace

from adbic_export import storage
from adbic_export.graph.head import model_info, with_head
from adbic_export.graph.outline import filled
from adbic_export.learnable import with_onnx_backbone
from adbic_models.corrections import own_table
from adbic_models.corrections.choice import (
    Correction,
    Remedy,
    choose_correction,
    describe_correction,
)
from adbic_models.model import Model
from adbic_models.scorer import Scorer
from adbic_runtime.errors import AdbicError, StrPath, blame
from adbic_runtime.kinds import Kind
from adbic_runtime.serving.checksum import checksummed
from adbic_runtime.table import Table

log = logging.getLogger(__name__)


def export_model(
    model: Model,
    name: object,
    out: StrPath,
    correction: str = "auto",
    given_table: Table | None = None,
    int8: StrPath | None = None,
    learnable: bool = False,
    overwrite: bool = False,
    importing: bool = False,
) -> Correction:
    """Write `out` once every check has passed. `name` stands for the model in messages."""
    kind = Kind.LEARNABLE if learnable else Kind.MODEL
    storage.check_output(model, out, kind)
    if not overwrite:
        storage.check_replaces(out, model.ledger, kind, importing)
    if learnable and (given_table or correction not in (Remedy.AUTO, Remedy.REALIGN)):
        raise AdbicError("a learnable model is always realigned; leave out the other correction")
    if int8:
        from adbic_export.graph import int8 as quantising

        if model.backbone.precision == "int8":
            raise AdbicError(f"{name}: is int8 already")
        calibration, check = quantising.sample_images(int8, model.backbone.preprocessing)
    with blame(name):
        model = replace(model, head=model.head.realigned()) if learnable else model
        chosen = choose_correction(model, "auto" if learnable else correction, given_table)
        _report(model, chosen, given_table)
        model, backbone = with_onnx_backbone(model)
        if int8:
            body = quantising.quantise(backbone.graph, calibration)
            backbone = replace(backbone, outline=body, weight_file=None, precision="int8")
            exact, model = served(model, chosen), replace(model, backbone=backbone)
            log.info("%s", quantising.check_agreement(exact, served(model, chosen), check))
    if learnable:
        storage.save(model, out, overwrite, kind)
    else:
        content = checksummed([served(model, chosen)])
        storage.write(content, model.ledger, out, kind, overwrite, importing)
    size = os.path.getsize(out) / 1e6
    log.info("wrote %s: %d classes, %.1f MB", out, len(model.class_names), size)
    return chosen


def served(model: Model, correction: Correction) -> bytes:
    """The plain ONNX model."""
    model, backbone = with_onnx_backbone(model)
    info = model_info(model, correction)
    whole = with_head(backbone.outline, Scorer.of(model, correction), info)
    return b"".join(filled(whole, backbone.weight_file))


def _report(model: Model, chosen: Correction, table: Table | None) -> None:
    if table and (differences := "; ".join(own_table.unlike_references(model, table))):
        log.warning("this model is unlike the references of %s: %s", table.name, differences)
    if table and model.state == 1:
        log.warning("this model is at state 1, which a table leaves as it is")
    log.info("correction: %s", describe_correction(model, chosen))
    if chosen.effect:
        log.info("%s", chosen.effect)
