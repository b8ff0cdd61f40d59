"""Atomic writes, and the versioned .npz container of tables, scores and features."""

import json
import os
import stat
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from adbic_runtime.errors import AdbicError, StrPath, check_version

Array = NDArray[Any]

NPZ_VERSION = 1
MAX_NPZ_BYTES = 16 * 2**30


@contextmanager
def atomic_write(path: StrPath, mode: str = "wb", **options: Any) -> Iterator[IO[Any]]:
    """Open a file that takes the name `path` only once it is whole and on disk."""
    given = Path(path)
    if given.exists() and not given.is_file():
        # Renaming over /dev/null or a pipe would destroy it.
        with given.open(mode, **options) as stream:
            yield stream
        return
    final = given.resolve()
    partial = final.with_name(f".adbic-{os.urandom(6).hex()}.partial")
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        with partial.open(mode, **options) as stream:
            if final.exists():
                partial.chmod(stat.S_IMODE(final.stat().st_mode))
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(final)
    except OSError as error:
        raise AdbicError(f"{path}: cannot write: {error.strerror}") from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def zip_entries(path: StrPath) -> list[str]:
    """The names inside a checkpoint or .npz; none for anything else."""
    with suppress(Exception):
        if os.path.isfile(path):
            with zipfile.ZipFile(path) as archive:
                return archive.namelist()
    return []


def is_checkpoint(path: StrPath) -> bool:
    return any(entry.endswith("/data.pkl") for entry in zip_entries(path))


def refuse_checkpoint(path: StrPath) -> None:
    if is_checkpoint(path):
        raise AdbicError("is a checkpoint; make a model of it with adbic-export")


def refuse_model_name(path: StrPath) -> None:
    """A checkpoint may hold images, so it must never pass for a model that is safe to ship."""
    if Path(path).suffix.lower() == ".onnx":
        raise AdbicError(f"{path}: a checkpoint cannot end in .onnx; use .pt, then adbic-export")


def check_writable(out: Path, *inputs: StrPath | None, checkpoint: bool = False) -> None:
    """Fail before long work, not after it. `inputs` are files that `out` must not replace."""
    if out.is_dir():
        raise AdbicError(f"{out}: is a folder, not a file")
    if any(source and Path(source).resolve() == out.resolve() for source in inputs):
        raise AdbicError(f"{out}: is also an input; choose another --out")
    if not checkpoint and is_checkpoint(out):
        raise AdbicError(f"{out}: is a checkpoint, which would be lost; choose another --out")
    if (nearest := next(each for each in out.absolute().parents if each.exists())).is_file():
        raise AdbicError(f"{out}: {nearest} is not a folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(out if out.exists() else out.parent, os.W_OK):
        raise AdbicError(f"{out}: cannot write: Permission denied")


def write_npz(path: StrPath, arrays: Mapping[str, Array], metadata: Mapping[str, Any]) -> None:
    entries: dict[str, Any] = {"format_version": NPZ_VERSION, "metadata": json.dumps(metadata)}
    with atomic_write(path) as stream:
        np.savez(stream, **{**entries, **arrays})


def read_npz(path: StrPath) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return arrays and metadata. Call it inside `errors.reading`."""
    refuse_checkpoint(path)
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_NPZ_BYTES:
            raise AdbicError(f"unpacks to more than the limit of {MAX_NPZ_BYTES >> 30} GiB")
    with np.load(path, allow_pickle=False) as stored:
        check_version(int(stored.get("format_version", 1)), NPZ_VERSION)
        arrays = dict(stored)
    arrays.pop("format_version", None)
    return arrays, dict(json.loads(str(arrays.pop("metadata", "{}"))))
