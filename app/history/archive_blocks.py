"""The format of an archive block: Zstandard over lines of `<turn id> <body>`."""

from collections.abc import Mapping
from uuid import UUID

import zstandard

CODEC = "zstd-lines"


def pack_block(bodies: Mapping[UUID, bytes]) -> bytes:
    lines = b"\n".join(turn_id.hex.encode() + b" " + body for turn_id, body in bodies.items())
    return zstandard.compress(lines, level=12)


def unpack_block(data: bytes) -> dict[UUID, bytes]:
    lines = (line.partition(b" ") for line in zstandard.decompress(data).split(b"\n"))
    return {UUID(turn_id.decode()): body for turn_id, _, body in lines}
