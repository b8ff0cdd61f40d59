"""A checksum at the end of a model's file.

It is the model's doc_string, written last. Any tool that edits the model writes that field back
in its usual place, so an edited model has no checksum, and is not taken for a damaged one.
"""

import io
import zlib
from collections.abc import Iterable, Iterator
from typing import IO

from adbic_runtime.errors import AdbicError

_MARK = b"\x32\x14adbic crc32 "  # field 6, of 20 bytes: these words and eight hex digits
_LENGTH = len(_MARK) + 8
_CHUNK = 2**22


def checksummed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A serialised ONNX model, as it is to be written. It is never whole in memory."""
    crc = 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
        yield chunk
    yield _ending(crc)


def verify(stream: IO[bytes]) -> None:
    """Raise AdbicError if the model has a checksum, and does not match it."""
    left = stream.seek(max(0, stream.seek(0, io.SEEK_END) - _LENGTH))
    if not (ending := stream.read()).startswith(_MARK):
        return
    stream.seek(0)
    crc, buffer = 0, memoryview(bytearray(min(left, _CHUNK)))
    while count := stream.readinto(buffer[:left]):  # type: ignore[attr-defined]
        crc, left = zlib.crc32(buffer[:count], crc), left - count
    if ending != _ending(crc):
        raise AdbicError("is damaged: it does not match its checksum; copy or export it again")


def _ending(crc: int) -> bytes:
    return _MARK + b"%08x" % crc
