"""A database travels in compressed chunks, so that no process ever holds more than one."""

import zlib
from typing import IO

from saltern.common.errors import SalternError

# In base64 this stays under the 1 MiB at which Salt cuts an event short.
FOR_EVENTS = 680_000
FOR_PILLAR = 4_000_000

_BLOCK = 1 << 15
_LARGEST_UNPACKED = 1 << 23  # free pages shrink to almost nothing


def cut(file: IO[bytes], limit: int) -> bytes:
    """As much of the file, from where it stands, as fits in about `limit` bytes."""
    packer, chunk = zlib.compressobj(level=1), bytearray()
    for _ in range(_LARGEST_UNPACKED // _BLOCK):
        if len(chunk) + _BLOCK > limit or not (block := file.read(_BLOCK)):
            break
        chunk += packer.compress(block) + packer.flush(zlib.Z_SYNC_FLUSH)
    return bytes(chunk + packer.flush())


def unpack(chunk: bytes) -> bytes:
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(chunk, _LARGEST_UNPACKED + 1)
    except zlib.error as error:
        raise SalternError(f"a chunk of the snapshot is damaged: {error}") from None
    if not unpacker.eof:
        raise SalternError("a chunk of the snapshot is cut short, or too large")
    return data
