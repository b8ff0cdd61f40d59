"""A model whose large weights stay in its file.

Protobuf copies every weight at each step of editing a graph, which a small machine cannot afford.
In an outline, each large tensor holds only a reference, and is filled in as the model is written.
"""

import io
import os
import struct
import weakref
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple, cast

import onnx

from adbic_runtime.errors import AdbicError
from adbic_runtime.protobuf import CHILDREN, RAW_DATA, encoded, fields

LARGE = 16_384  # bytes
_MARK = b"adbic: in the file at "
_REFERENCE = struct.Struct("<QQ")
_LEADS_TO = CHILDREN | {"model": {7: "graph"}, "tensor": {RAW_DATA: "numbers"}}


class Span(NamedTuple):
    start: int
    end: int


Piece = bytes | Span


class WeightFile:
    """The file that an outline refers to. Its content outlives a new file taking its name."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._content: bytes | None = None
        if os.name == "nt":  # There, an open file cannot be replaced.
            stream.seek(0)
            self._content = stream.read()
            return
        self._name, self._descriptor = stream.name, os.dup(stream.fileno())
        self._version = self._version_now()
        weakref.finalize(self, os.close, self._descriptor)

    def _version_now(self) -> tuple[int, bytes]:
        """Its size, and its end, which holds its checksum."""
        size = os.fstat(self._descriptor).st_size
        return size, os.pread(self._descriptor, 64, max(0, size - 64))

    def read(self, span: Span) -> bytes:
        if self._content is not None:
            return self._content[span.start : span.end]
        content = os.pread(self._descriptor, span.end - span.start, span.start)
        if self._version_now() != self._version:
            raise AdbicError(f"{self._name}: was written over since it was loaded; load it again")
        return content


def outline_of(stream: IO[bytes]) -> onnx.ModelProto:
    """The model in `stream`. Only its graph's weights are left there."""

    def is_large(span: Span) -> bool:
        return span.end - span.start > LARGE

    whole = Span(0, stream.seek(0, io.SEEK_END))
    pieces = _rewritten(stream, "model", whole, is_large, lambda at: _MARK + _REFERENCE.pack(*at))
    return onnx.load_from_string(b"".join(cast(list[bytes], pieces)))


def filled(outline: onnx.ModelProto, source: WeightFile | None) -> Iterator[bytes]:
    """The serialised model, in chunks."""
    content = outline.SerializeToString()
    if source is None:
        yield content
        return

    def refers(span: Span) -> bool:
        return bool(content.find(_MARK, *span) >= 0)

    def referred(span: Span) -> Piece:
        return Span(*_REFERENCE.unpack(content[span.start + len(_MARK) : span.end]))

    for piece in _rewritten(io.BytesIO(content), "model", Span(0, len(content)), refers, referred):
        yield source.read(piece) if isinstance(piece, Span) else piece


def _rewritten(
    stream: IO[bytes],
    kind: str,
    message: Span,
    matters: Callable[[Span], bool],
    numbers: Callable[[Span], Piece],
) -> list[Piece]:
    """A message, with `numbers` in place of each tensor's that `matters`, and lengths set anew."""
    if kind == "numbers":
        return [numbers(message)]
    pieces: list[Piece] = []
    done = message.start

    def copy_to(end: int) -> None:
        stream.seek(done)
        pieces.append(stream.read(end - done))

    for number, start, end in fields(stream, *message):
        if (child := _LEADS_TO[kind].get(number)) and matters(span := Span(start, end)):
            inner = _rewritten(stream, child, span, matters, numbers)
            copy_to(start - len(encoded(end - start)))
            pieces += [encoded(sum(map(_length, inner))), *inner]
            done = end
    copy_to(message.end)
    return pieces


def _length(piece: Piece) -> int:
    return piece.end - piece.start if isinstance(piece, Span) else len(piece)
