"""adbic train"""

from pathlib import Path
from typing import Any

import click

from adbic_runtime.commands.options import PATH
from adbic_runtime.errors import AdbicError, blame
from adbic_runtime.files import check_writable, is_checkpoint
from adbic_runtime.folders import class_folders
from adbic_runtime.images import looks_like_image
from adbic_runtime.terminal import say
from adbic_trainers.commands.options import method_option, training_options
from adbic_trainers.methods import method_class
from adbic_trainers.settings import Choices


@click.command()
@click.argument("images", type=PATH)
@click.option("--out", type=PATH, required=True, help="The checkpoint to write.")
@click.option("--from", "source", type=PATH, help="The last state's checkpoint.")
@click.option("--overwrite", is_flag=True, help="Replace --out even if classes are then lost.")
@method_option
@training_options
def train(images: Path, out: Path, source: Path | None, overwrite: bool, **options: Any) -> None:
    """Learn one state from IMAGES, a folder of class folders."""
    files = class_folders(images)
    check_writable(out, checkpoint=True)
    if loose := [path for path in images.iterdir() if path.is_file() and looks_like_image(path)]:
        say(f"note: images in no class folder are left out: {len(loose)}, such as {loose[0]}")

    from adbic_models.backbones import preprocessing_of
    from adbic_models.checkpoint import Checkpoint
    from adbic_trainers.data import decoded
    from adbic_trainers.learning import learn_state

    choices, previous = Choices(**options), Checkpoint.load(source) if source else None
    if previous:
        with blame(source):
            settings = choices.continuing(previous)
    else:
        settings = choices.settings()
    old = previous.class_names if previous else []
    new = sorted(files.keys() - set(old))
    if method_class(settings.method).needs_old_images:
        for name in sorted(set(old) - files.keys()):
            raise AdbicError(f"{images}: lacks {name}; {settings.method} needs every old class too")
    else:
        for name in sorted(files.keys() & set(old)):
            raise AdbicError(
                f"{images / name}: {source} already has this class, "
                f"and {settings.method} can only add new ones"
            )
    if not new or len(old + new) < 2:
        raise AdbicError(f"{images}: needs {'a new class' if old else 'two classes or more'}")
    if not overwrite and is_checkpoint(out):
        # Their images may be gone, so those classes could never be learned again.
        for name in sorted(set(Checkpoint.load(out).class_names) - {*old, *new}):
            raise AdbicError(
                f"{out}: knows classes, such as {name}, that would be lost; "
                "continue it with --from, choose another --out, or add --overwrite"
            )

    preprocessing = (
        previous.network.preprocessing if previous else preprocessing_of(settings.backbone)
    )
    with decoded(files, old + new, preprocessing, out.parent) as data:
        say(
            f"learning {len(new)} new class{'es' * (len(new) > 1)} from {len(data)} images: "
            f"method {settings.method}, "
            f"backbone {settings.backbone}, recipe {settings.recipe}"
        )
        checkpoint = learn_state(previous, new, data, settings)
    checkpoint.save(out)
    say(f"wrote {out}: state {len(checkpoint.groups)}, {len(old + new)} classes")
