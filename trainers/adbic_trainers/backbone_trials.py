"""Trying backbones on a user's own photos, while the photos still exist."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from adbic_models.backbones.presets import PRESETS
from adbic_models.ledger import LEAST_CLASS_IMAGES
from adbic_runtime.classifier import Classifier
from adbic_runtime.errors import AdbicError
from adbic_runtime.imaging.labelled import LabelledSources, labelled_images
from adbic_runtime.imaging.reader import ImageSource
from adbic_trainers.learner import Learner
from adbic_trainers.methods.catalogue import PRETRAINED_DEFAULT

MOST_OF_A_CLASS = 40
TIMED_IMAGES = 60


@dataclass(frozen=True)
class Trial:
    backbone: str
    accuracy: float | None  # top-1, with each photo in turn left out
    tested: int
    images_per_second: float  # from files, in fp32, on this machine
    megabytes: float


def try_backbones(
    images: LabelledSources, backbones: Sequence[str] = tuple(PRESETS), **options: Any
) -> Iterator[Trial]:
    """Learn, export and time each backbone in turn. `options` are those of `Learner`."""
    learned, timed = _split(labelled_images(images))
    for name in backbones:
        learner = Learner(name, PRETRAINED_DEFAULT.name, allow_tiny_classes=True, **options)
        tested = learner.learn(learned).held_out or {"accuracy": None, "images": 0}
        with tempfile.TemporaryDirectory() as folder:
            learner.export(path := Path(folder, "trial.onnx"))
            model, size = Classifier(path, threads=options.get("threads")), path.stat().st_size
            list(model.predict_many(timed[:2]))  # The first call prepares memory.
            start = time.perf_counter()
            rate = len(list(model.predict_many(timed))) / (time.perf_counter() - start)
        yield Trial(name, tested["accuracy"], tested["images"], rate, size / 1e6)


def _split(
    files: dict[str, list[ImageSource]],
) -> tuple[dict[str, list[ImageSource]], list[ImageSource]]:
    """Photos to learn, and others to time: a learned photo is seldom deferred, so is too quick."""
    rng, learned, spare = np.random.default_rng(0), {}, []
    for name, images in files.items():
        drawn = [images[index] for index in rng.permutation(len(images))]
        aside = min(-(-TIMED_IMAGES // len(files)), -(-len(drawn) // 5))
        aside *= len(drawn) > LEAST_CLASS_IMAGES
        spare += drawn[:aside]
        learned[name] = drawn[aside:][:MOST_OF_A_CLASS]
    if not spare:
        raise AdbicError(f"comparing needs a class of more than {LEAST_CLASS_IMAGES} images")
    return learned, [spare[index] for index in np.resize(rng.permutation(len(spare)), TIMED_IMAGES)]
