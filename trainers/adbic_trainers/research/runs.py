"""Running plans: a folder of checkpoints, features and scores that survives a kill."""

import contextlib
import json
import logging
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from adbic_export import storage
from adbic_models.backbones.hardware import computing
from adbic_models.backbones.pytorch import TrainableBackbone
from adbic_models.corrections.scores import SCORES_FILE, Scores
from adbic_models.heads.gaussian import TrainedHead
from adbic_models.model import Model
from adbic_runtime.errors import AdbicError, reading
from adbic_runtime.files import Array, atomic_write
from adbic_runtime.serving.parallel import usable_cores
from adbic_trainers import dataset, pipeline
from adbic_trainers.methods.registry import METHODS, method_named
from adbic_trainers.methods.state import State
from adbic_trainers.research.evaluation import HeldOut
from adbic_trainers.research.plans import Plan
from adbic_trainers.settings import Settings
from adbic_trainers.training.backbone import new_model

RECORD_FILE = "run.json"
Logs = Callable[[], contextlib.AbstractContextManager[None]]

log = logging.getLogger(__name__)


def checkpoint_path(run: Path, state: int) -> Path:
    return run / f"state_{state:02}.pt"


def run_plan(plan: Plan) -> None:
    """Learn the states that `plan.out` does not hold yet."""
    record = plan.record()
    if plan.reuse:
        _check_reusable(plan, plan.reuse, record)
    _claim(plan.out, record)
    if (plan.out / SCORES_FILE).exists():
        return
    if plan.settings.memory:
        log.warning("%s", plan.settings.memory_notice())
    if plan.reuse:
        _read_out(plan, plan.reuse)
    else:
        _learn(plan)
    _write_scores(plan)


def run_all(plans: Sequence[Plan], jobs: int, logs: Logs, address: str | None = None) -> None:
    """Share the cores among `jobs` runs at a time, which is faster than all cores on each.

    With the `address` of a Ray cluster, each run is a task there. Other processes work inside
    `logs()`, which may show their messages.
    """
    trained = [plan for plan in plans if not plan.reuse]
    if address:
        _run_on_cluster(trained, logs, address)
    elif jobs > 1:
        threads = max(1, (plans[0].settings.threads or usable_cores()) // jobs)
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_run_in_worker, [_Job.of(plan, threads, logs) for plan in trained]))
    else:
        for plan in trained:
            run_plan(plan)
    for plan in plans:
        if plan.reuse:
            run_plan(plan)


def _run_on_cluster(plans: Sequence[Plan], logs: Logs, address: str) -> None:
    """A run whose worker is lost is started again by Ray, and resumes from its last state."""
    import ray

    from adbic_runtime.serving.cluster import connected

    with connected(address):
        gpus = min(1, ray.cluster_resources().get("GPU", 0))
        task = ray.remote(num_cpus=1, num_gpus=gpus)(_run_in_worker)
        pending = {task.remote(_Job.of(plan, 1, logs)): plan for plan in plans}
        while pending:
            (done,), _ = ray.wait(list(pending))
            ray.get(done)
            log.info("%s: done", pending.pop(done).out)


@dataclass(frozen=True)
class _Job:
    """A plan, with what another process must know to run it."""

    plan: Plan
    folder: Path  # A plan's paths may be relative.
    method_file: str | None
    logs: Logs

    @classmethod
    def of(cls, plan: Plan, threads: int, logs: Logs) -> "_Job":
        shared = replace(plan, settings=replace(plan.settings, threads=threads))
        return cls(shared, Path.cwd(), plan.settings.description.file, logs)


def _run_in_worker(job: _Job) -> None:
    method = job.plan.settings.method
    with contextlib.chdir(job.folder), job.logs():
        if job.method_file and method.partition("+")[0] not in METHODS:
            method_named(f"{job.method_file}:{method}")
        run_plan(job.plan)


def _stored_record(run: Path) -> dict[str, Any]:
    with reading(run / RECORD_FILE, "a run's record"):
        return asdict(Settings()) | json.loads((run / RECORD_FILE).read_text(encoding="utf-8"))  # type: ignore[no-any-return]


def _differences(run: Path, record: dict[str, Any]) -> list[str]:
    # Runs of adbic 0.2 did not record the files' contents.
    stored = {"pixels": record["pixels"]} | _stored_record(run)
    return [key for key in record if stored.get(key) != record[key]]


def _claim(out: Path, record: dict[str, Any]) -> None:
    if (out / RECORD_FILE).exists():
        if differences := ", ".join(_differences(out, record)):
            raise AdbicError(f"{out}: holds a run with other {differences}; choose another --out")
    elif (out / SCORES_FILE).exists() or any(out.glob("state_*.pt")):
        raise AdbicError(f"{out}: holds files that this run would replace; choose another --out")
    else:
        with atomic_write(out / RECORD_FILE, "w", encoding="utf-8") as stream:
            json.dump(record, stream, indent=1)


def _check_reusable(plan: Plan, source: Path, record: dict[str, Any]) -> None:
    differences = _differences(source, record)
    if (
        method_named(_stored_record(source)["method"]).training
        == plan.settings.description.training
    ):
        differences = [key for key in differences if key != "method"]
    if differences:
        raise AdbicError(f"{source}: cannot be reused: it had other {', '.join(differences)}")


def _learn(plan: Plan) -> None:
    states, settings, method = len(plan.groups), plan.settings, plan.settings.description
    # Features are written last, so they mark a state as done.
    done = next((s for s in range(states) if not HeldOut.path(plan.out, s + 1).exists()), states)
    model = storage.load(checkpoint_path(plan.out, done)) if done else new_model(settings)
    if done:
        log.info("%s: resuming after state %d", plan.out, done)
    skipped, how = (
        0 if method.needs_old_images else len(model.class_names),
        (model, settings, plan.out),
    )
    train_files = {
        k: plan.dataset.train[k] * (at >= skipped) for at, k in enumerate(plan.class_names)
    }
    test_files = {name: plan.dataset.test[name] for name in plan.class_names}
    with dataset.read(train_files, *how) as train, dataset.read(test_files, *how) as test:
        if errors := train.errors + test.errors:  # An experiment must see the whole data set.
            for error in errors[1:]:
                log.warning("cannot read %s", error)
            raise AdbicError(errors[0])
        features = None
        for state in range(done + 1, states + 1):
            old, seen = len(model.class_names), sum(map(len, plan.groups[:state]))
            first, start = 0 if method.needs_old_images else old, time.process_time()
            images = train.where((train.labels >= first) & (train.labels < seen))
            _tell_copies_apart(images, model.ledger.hashes() if first else [])
            # A paper's method trains on every image. Ours spares a few, for its confidence.
            spare = method.bias == "realigned"
            model = pipeline.learn(
                model, images, plan.groups[:state], settings, hold_out=spare
            ).model
            seconds, tested = time.process_time() - start, test.where(test.labels < seen)
            network = cast(TrainableBackbone, model.backbone).network
            with computing(settings.threads, settings.device):
                earlier = None if method.needs_old_images else features
                features = network.features(tested.pixels, len(tested), earlier)
            realigned, fixed = model.gaussian_head().discriminant(features), network.fixed_features
            # Without the anchors, only charts read them.
            kept = features[:, fixed:].astype("f2") if fixed else features
            _record_state(plan, model, HeldOut(kept, tested.labels, realigned, seconds))


def _tell_copies_apart(images: dataset.Images, known: ArrayLike) -> None:
    """A data set is learned as it is published, with any copies that it has."""
    firsts = images.slots[np.unique(images.hashes, return_index=True)[1]]
    copies = images.slots[np.isin(images.hashes, known) | ~np.isin(images.slots, firsts)]
    images.facts["hash"][copies] += 1 + copies


def _record_state(plan: Plan, model: Model, held_out: HeldOut) -> None:
    state, states, classes = model.state, len(plan.groups), len(model.class_names)
    storage.save(model, checkpoint_path(plan.out, state), overwrite=True)
    held_out.save(plan.out, state)
    raw = 100 * (_raw_scores(plan, state, held_out, model).argmax(1) == held_out.labels).mean()
    log.info(
        "%s: state %d of %d, %d classes, raw accuracy %.1f", plan.out, state, states, classes, raw
    )


def _raw_scores(plan: Plan, state: int, held_out: HeldOut, model: Model | None = None) -> Array:
    if plan.settings.description.bias == "realigned":
        return held_out.realigned
    model = model or storage.load(checkpoint_path(plan.out, state))
    return model.head.readout(held_out.features)


def _read_out(plan: Plan, source: Path) -> None:
    method = plan.settings.description
    for state in range(1, len(plan.groups) + 1):
        model = storage.load(checkpoint_path(source, state))
        trained, head = cast(TrainableBackbone, model.backbone), model.head.realigned()
        notes = trained.class_notes, trained.state_notes
        view = State(trained.network, None, model.group_sizes, *notes, memory=trained.memory)
        if method.bias != "realigned":
            with reading(source, f"a run with the notes that {method.name} reads"):
                head = TrainedHead(head.statistics, method.bias, layer=method.start(view).readout())
        model = replace(model, head=head, method=method.name)
        storage.save(model, checkpoint_path(plan.out, state), overwrite=True)
        HeldOut.load(source, state).save(plan.out, state)


def _write_scores(plan: Plan) -> None:
    scores, labels = [], []
    for state in range(1, len(plan.groups) + 1):
        held_out = HeldOut.load(plan.out, state)
        scores.append(_raw_scores(plan, state, held_out))
        labels.append(held_out.labels)
    metadata = {key: getattr(plan.settings, key) for key in ("method", "recipe", "backbone")}
    metadata |= {"bias": plan.settings.description.bias, "dataset": plan.dataset.name}
    Scores(scores, labels, metadata).save(plan.out / SCORES_FILE)
