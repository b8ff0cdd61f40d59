"""adbic import"""

from pathlib import Path
from typing import Any

import click

from adbic.cli.options import PATH, POSITIVE, Several, overwrite_option, params_option
from adbic.cli.terminal import fail_on, say
from adbic.cli.training_options import tiny_classes_option
from adbic_models.imported.conventions import PRESETS, TOOLS
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import check_writable
from adbic_runtime.imaging.preprocessing import CROP_MODES, INTERPOLATIONS, Preprocessing
from adbic_runtime.kinds import Kind

RULE = ("size", "mean", "std", "resize", "interpolation", "crop_mode")


@click.command("import")
@click.argument("source", type=PATH)
@click.option("--out", type=PATH, required=True, help="A .pt, .onnx or .npz, as SOURCE gives.")
@click.option("--tool", type=click.Choice(TOOLS), help="What saved the checkpoint.")
@click.option("--backbone", help="Such as resnet32, a timm name, or torchvision:resnet50.")
@click.option("--classes", type=PATH, help="A text file: line N names the data set's label N.")
@click.option("--order", help="The labels as learned: listed, pycil, or such as 3,0,2,1.")
@click.option("--groups", type=Several(POSITIVE), help="The classes in each state.")
@click.option("--method", help="Such as lucir. Tables for other methods are then refused.")
@click.option("--preset", type=click.Choice([*PRESETS, "timm"]), help="A tool's preprocessing.")
@click.option("--mean", type=Several(click.FLOAT), help="Instead of --preset: of pixels / 255.")
@click.option("--std", type=Several(click.FloatRange(0, min_open=True)))
@click.option("--size", type=POSITIVE, help="The side of the model's input.")
@click.option("--resize", type=POSITIVE, help="What the image is scaled to. Default: --size.")
@click.option("--interpolation", type=click.Choice(INTERPOLATIONS), help="Default: bilinear.")
@click.option("--crop-mode", type=click.Choice(CROP_MODES), help="As in timm. Default: center.")
@click.option(
    "--transform-input/--no-transform-input",
    default=True,
    help="For torchvision's Inception and GoogLeNet. Default: on, as with its own weights.",
)
@click.option("--images", type=PATH, help="This state's training images, to realign it with.")
@click.option("--from", "previous", type=PATH, help="With --images: the last state's import.")
@tiny_classes_option
@overwrite_option
@params_option
def import_(source: Path, out: Path, preset: str | None, **options: Any) -> None:
    """Bring in another tool's checkpoint, any ONNX classifier, or the thesis authors' table."""
    rule = {key: value for key in RULE if (value := options.pop(key)) is not None}
    errors: list[str] = []
    if source.is_dir():
        from adbic_models.imported.importing import import_table

        check_writable(out, source, kind=Kind.TABLE)
        import_table(source).save(out)
    else:
        from adbic_trainers.importing import import_model

        errors = import_model(source, out, preprocessing=_preprocessing(preset, rule), **options)
    say(f"wrote {out}")
    fail_on(errors)


def _preprocessing(preset: str | None, rule: dict[str, Any]) -> Preprocessing | str | None:
    if preset and rule:
        option = min(rule).replace("_", "-")
        raise AdbicError(f"--preset sets the preprocessing; leave out --{option}")
    if "size" not in rule or any(len(rule.get(key, ())) != 3 for key in ("mean", "std")):
        return preset
    scale = {key: tuple(rule[key]) for key in ("mean", "std")}
    return Preprocessing(**{"resize": rule["size"], **rule, **scale})
