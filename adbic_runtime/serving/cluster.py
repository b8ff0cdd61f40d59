"""Distributing work over a Ray cluster, which schedules it and repeats what a lost worker held."""

import logging
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import ray

from adbic_runtime.classifier import Classifier
from adbic_runtime.errors import AdbicError
from adbic_runtime.prediction import Prediction
from adbic_runtime.serving.parallel import Result, in_order

# Enough to hide a task's cost, and a multiple of the usual batches, so that sums round alike.
TASK_IMAGES = 192
CONNECT_SECONDS = 5


@contextmanager
def connected(address: str) -> Iterator[None]:
    """`address` is HOST:PORT of a cluster's head, or `auto` on one of its nodes."""
    try:
        if address != "auto":
            # Ray itself would try a wrong address for many minutes.
            head = urlsplit(address if "//" in address else f"//{address}")
            if not (head.hostname and head.port):
                raise ValueError("give HOST:PORT, or auto")
            socket.create_connection((head.hostname, head.port), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise AdbicError(f"{address}: cannot join a Ray cluster: {_gist(error)}") from error
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        raise AdbicError(f"{address}: {_gist(cause)}") from error
    finally:
        ray.shutdown()


def _gist(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def map_tasks(
    work: Callable[[Any, list[Any]], list[Result]], model: object, items: Iterable[Any], size: int
) -> Iterator[Result]:
    """`work(model, batch)` for each batch of `size` items, in order. Call it inside `connected`.

    The model travels with the job; only the images must be on storage that all nodes see.
    """
    task, job, here = ray.remote(num_cpus=1)(_task), ray.put(model), os.getcwd()
    # In a list, the job arrives as a reference, which a worker fetches only once.
    return in_order(
        lambda batch: task.remote(work, [job], here, batch).future(), items, size, 4 * cores()
    )


def cores() -> int:
    return max(1, int(ray.cluster_resources().get("CPU", 0)))


def predict_many(model: Classifier, paths: Iterable[str]) -> Iterator[Prediction]:
    return map_tasks(_classify, model, paths, TASK_IMAGES)


_fetch = lru_cache(maxsize=1)(ray.get)


def _task(work: Callable[..., Result], jobs: list[Any], folder: str, batch: list[Any]) -> Result:
    with chdir(folder):
        return work(_fetch(jobs[0]), batch)


def _classify(model: Classifier, paths: list[str]) -> list[Prediction]:
    model.threads = 1
    return list(model.predict_many(paths))
