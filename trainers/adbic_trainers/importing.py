"""Bringing in another tool's model, with what its file leaves unsaid."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from adbic_export import storage
from adbic_models.heads.drift_compensation import compensate
from adbic_models.heads.gaussian import TrainedHead
from adbic_models.heads.statistics import Statistics
from adbic_models.imported.conventions import PRESETS, TOOLS, Classes, with_transform_input
from adbic_models.ledger import Ledger, imported_ledger
from adbic_models.model import Model
from adbic_runtime.arguments import checks_types
from adbic_runtime.bias import BiasStatus
from adbic_runtime.errors import AdbicError, StrPath, blame, reading
from adbic_runtime.files import Array, check_writable, locked
from adbic_runtime.imaging.labelled import LabelledSources, labelled_images
from adbic_runtime.imaging.preprocessing import Preprocessing
from adbic_runtime.imaging.reader import path_of
from adbic_runtime.kinds import Kind
from adbic_runtime.serving.checksum import checksummed
from adbic_runtime.serving.model_info import ModelInfo
from adbic_runtime.table import Table
from adbic_trainers import dataset, pipeline
from adbic_trainers.methods.catalogue import PRETRAINED_DEFAULT
from adbic_trainers.methods.registry import METHODS, method_named
from adbic_trainers.settings import Settings

LEAST_DRIFT_IMAGES = 200  # On a real run, 50 a state did worse than its own head, and 200 better.
PLAIN_TOOLS = ("timm", "torchvision")  # They learn all classes at once.


@checks_types
def import_model(
    source: StrPath,
    out: StrPath,
    *,
    classes: StrPath | Iterable[str] | None = None,
    preprocessing: Preprocessing | str | None = None,
    tool: str | None = None,
    backbone: str | None = None,
    order: str | Iterable[int] | None = None,
    groups: Sequence[int] | None = None,
    method: str | None = None,
    transform_input: bool = True,
    params: StrPath | None = None,
    images: LabelledSources | None = None,
    previous: StrPath | None = None,
    allow_tiny_classes: bool = False,
    overwrite: bool = False,
) -> list[str]:
    """Write a state dict as an adbic checkpoint, or an ONNX classifier as an adbic model.

    `classes` are the names by label, or a file of them. `preprocessing` may name a preset.
    `images` are those that this state was trained on, and `previous` is the import of the state
    before. Returns an error for each image that could not be read, and was left out.
    """
    source, out = Path(source), Path(out)
    is_onnx = source.suffix.lower() == ".onnx"
    inputs = [each for each in (source, classes, params) if isinstance(each, str | Path)]
    served = Kind.MODEL if images is None else Kind.LEARNABLE
    check_writable(out, *inputs, kind=served if is_onnx else Kind.CHECKPOINT)
    with blame(source):
        if params and not is_onnx:
            raise AdbicError("--params here is for an ONNX file; give it to adbic-export instead")
        if not (is_onnx or (tool in TOOLS and backbone)):
            raise AdbicError("does not say what it is; give --tool and --backbone")
        if previous and images is None:
            raise AdbicError("--from needs --images, those that this state was trained on")
        if params and images is not None:
            raise AdbicError("--images correct it better than a table; leave out --params")
        if params and not groups:
            raise AdbicError("a table needs the model's --groups")
        named = Classes.of(classes, order, groups, not is_onnx and tool not in PLAIN_TOOLS)
        rule = _preprocessing(preprocessing, backbone)

    method, bias = _described(method)
    if is_onnx:
        content, info, ledger = _wrapped(source, named, rule, backbone, method, bias, params)
        if images is None:
            storage.write(checksummed([content]), ledger, out, served, overwrite, importing=True)
            return []
        import onnx

        from adbic_export.learnable import from_classifier

        with blame(source):
            model = from_classifier(onnx.load_from_string(content), info)
    else:
        from adbic_models.imported.importing import import_checkpoint

        assert tool and backbone
        rule = with_transform_input(rule, backbone) if transform_input else rule
        model = import_checkpoint(source, tool, backbone, named, rule)
        model = replace(model, head=replace(model.head, bias_status=bias), method=method)
    errors: list[str] = []
    with locked(out):
        if images is not None:
            tiny, name = allow_tiny_classes, model.backbone.name
            settings = Settings(PRETRAINED_DEFAULT.name, name, allow_tiny_classes=tiny)
            model, errors = _with_statistics(model, previous, images, settings, out.parent)
        storage.save(model, out, overwrite, served if is_onnx else Kind.CHECKPOINT, importing=True)
    return errors


def _with_statistics(
    model: Model,
    last_file: StrPath | None,
    given: LabelledSources,
    settings: Settings,
    scratch: Path,
) -> tuple[Model, list[str]]:
    """Learn a state's images, where the other tool has done the training.

    How their features moved since the model in `last_file` shows how its classes did.
    """
    files, names, layer = labelled_images(given), model.class_names, model.head.readout
    head = TrainedHead(Statistics.empty(layer.weight.shape[1]), model.head.bias_status, layer=layer)
    last = storage.load(last_file) if last_file else replace(model, head=head, ledger=Ledger())
    with blame(last_file):
        statistics = last.gaussian_head().statistics
        if names[: len(last.class_names)] != last.class_names:
            raise AdbicError("its classes are not the first of this state's; check --order")
        same_width = len(statistics.covariance) == layer.weight.shape[1]
        if model.backbone.preprocessing != last.backbone.preprocessing or not same_width:
            raise AdbicError("has another backbone or preprocessing than this state")

    def adopt(_: Model, new: dataset.Images) -> tuple[Model, Array, slice]:
        features, moved = images.features(model.backbone, settings), statistics
        if last_file:  # Exemplars of old classes show the drift too, though they count already.
            moved = compensate(statistics, images.features(last.backbone, settings), features)
        adopted = replace(model, head=replace(head, statistics=moved))
        return adopted, features[np.isin(images.slots, new.slots)], slice(None)

    with blame(path_of(given) or "the images"):
        for name in sorted(files.keys() - set(names)):
            raise AdbicError(f"has the class {name}, which this state does not know")
        for name in (name for name in names[len(last.class_names) :] if name not in files):
            advice = "" if last_file else "; give the last state's import as --from"
            raise AdbicError(f"lacks the class {name}{advice}")
        files = {name: files.get(name, []) for name in names}
        with dataset.read(files, model, settings, scratch) as images:
            images.check_enough_read(files)
            if last_file and (count := len(set(images.hashes))) < LEAST_DRIFT_IMAGES:
                raise AdbicError(
                    f"{count} images cannot show how the old classes moved; "
                    f"give {LEAST_DRIFT_IMAGES} or more, and best all of this state's"
                )
            update = pipeline.learn(last, images, model.ledger.groups, settings, train=adopt)
    return update.model, images.errors


def _described(method: str | None) -> tuple[str | None, BiasStatus]:
    """A method that adbic knows goes by adbic's name for it. No import is realigned already."""
    if not method or method.lower().partition("+")[0] not in METHODS:
        return method and method.lower(), "uncorrected"
    known = method_named(method)
    return known.name, "uncorrected" if known.bias == "realigned" else known.bias


def _preprocessing(given: Preprocessing | str | None, backbone: str | None) -> Preprocessing:
    if isinstance(given, Preprocessing):
        return given
    if given == "timm":
        from adbic_models.backbones.architectures import timm_preprocessing

        return timm_preprocessing(backbone or "(none given)")
    if given not in PRESETS:
        raise AdbicError(
            f"does not record its preprocessing; give --preset ({', '.join(PRESETS)} or timm), "
            "or --size with --mean R,G,B and --std R,G,B"
        )
    return PRESETS[given]


def _wrapped(
    source: Path,
    classes: Classes,
    preprocessing: Preprocessing,
    backbone: str | None,
    method: str | None,
    bias: BiasStatus,
    params: StrPath | None,
) -> tuple[bytes, ModelInfo, Ledger]:
    from adbic_export.graph.wrapping import wrap

    with blame(source):
        groups = classes.groups()
    table = Table.load(params) if params else None
    if table:
        with blame(source):
            table.check_fits(method, bias, len(groups))
            table.check_network(backbone)
    with reading(source, "an ONNX classifier"):
        ledger = imported_ledger(groups, source.read_bytes())
    info = ModelInfo(
        method=method,
        backbone=backbone or "imported",
        correction="params" if table else "none",
        precision="imported",
        group_sizes=[len(group) for group in groups],
        preprocessing=preprocessing,
        class_names=[name for group in groups for name in group],
        bias=bias,
        imported=True,
        version=ledger.version,
        steps=ledger.steps,
    )
    return wrap(source, info, table), info, ledger
