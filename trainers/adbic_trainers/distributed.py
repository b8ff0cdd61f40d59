"""Reading images and extracting their features on a Ray cluster. The rest of a step is local."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from adbic_models.backbones.base import Backbone
from adbic_models.model import Model
from adbic_runtime.errors import AdbicError
from adbic_runtime.files import Array
from adbic_runtime.imaging.reader import ImageSource
from adbic_runtime.serving import cluster
from adbic_runtime.terminal import progress
from adbic_trainers.dataset import FACTS, Files, ImageSet, Reader, flatten, read
from adbic_trainers.settings import Settings

LEAST_TASK_IMAGES, MOST_TASK_IMAGES = 16, 512


@dataclass(frozen=True)
class Extracted(ImageSet):
    """With their features, so that no worker has to keep their pixels."""

    extracted: Array  # by slot, in a temporary file

    def features(self, backbone: Backbone, settings: Settings) -> Array:
        return np.asarray(self.extracted[self.slots])


@contextmanager
def cluster_reader(address: str, model: Model, settings: Settings) -> Iterator[Reader]:
    method = settings.description
    trains = method.trains_later if model.class_names else method.trains_first
    if trains or method.bias != "realigned":
        raise AdbicError(f"--ray needs fixed features, but {method.name} trains its backbone")
    with cluster.connected(address):
        yield partial(_read, width=model.head.statistics.means.shape[1])


@contextmanager
def _read(
    files: Files, class_names: list[str], backbone: Backbone, scratch: Path | None, width: int
) -> Iterator[Extracted]:
    sources, labels, names = flatten(files, class_names)
    size = int(np.clip(len(sources) // (4 * cluster.cores()), LEAST_TASK_IMAGES, MOST_TASK_IMAGES))
    results = cluster.map_tasks(_extract, backbone, sources, size)
    slots, facts, faults = np.arange(len(sources)), np.zeros(len(sources), FACTS), {}
    with tempfile.TemporaryFile(dir=scratch) as store:
        features = np.memmap(store, np.float32, "w+", shape=(len(sources), width))
        for slot, result in enumerate(progress(results, total=len(sources), unit=" images")):
            if isinstance(result, str):
                faults[slot] = result
            else:
                facts[slot], features[slot] = result
        images = Extracted(slots, labels, facts, names, faults, features)
        yield images.where(~np.isin(slots, list(faults)))


def _extract(backbone: Backbone, sources: list[ImageSource]) -> list[tuple[Array, Array] | str]:
    with read({"": sources}, [""], backbone, threads=1) as images:
        rows = iter(images.features(backbone, Settings(threads=1)))
    return [images.faults.get(at) or (facts, next(rows)) for at, facts in enumerate(images.facts)]
