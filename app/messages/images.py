"""The width and height of an inline PNG, JPEG, GIF or WebP, read from its header."""

import base64
import struct
from typing import NamedTuple

_SIZE_MARK = "#size="
_MAX_JPEG_SEGMENTS = 200
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Size(NamedTuple):
    width: int
    height: int


def size_of(url: str) -> Size | None:
    """Known for inline images and their placeholders. A URL is never fetched."""
    if url[:4].lower() == "http":
        return None
    width, _, height = url[-24:].partition(_SIZE_MARK)[2].partition("x")
    if width.isdecimal() and height.isdecimal() and int(width) and int(height):
        return Size(int(width), int(height))
    return size_of_data_url(url)


def size_suffix(data_url: str) -> str:
    """What a stored image's placeholder ends with, so that its tokens are counted without loading it."""
    size = size_of_data_url(data_url)
    return f"{_SIZE_MARK}{size.width}x{size.height}" if size else ""


def size_of_data_url(url: str) -> Size | None:
    comma = url.find(";base64,", 0, 200)
    if not url.startswith("data:") or comma < 0:
        return None
    try:
        size = _size(_Base64(url, comma + len(";base64,")))
    except (ValueError, struct.error):
        return None
    return size if size and size.width and size.height else None


class _Base64(NamedTuple):
    """Reads a few bytes anywhere in base64 text, without decoding the rest."""

    text: str
    start: int

    def read(self, offset: int, length: int) -> bytes:
        group, skip = divmod(offset, 3)
        first = self.start + 4 * group
        return base64.b64decode(self.text[first : first + 4 * (length // 3 + 2)])[skip : skip + length]


def _size(data: _Base64) -> Size | None:
    head = data.read(0, 30)
    if head.startswith(b"\x89PNG"):
        return Size(*struct.unpack(">II", head[16:24]))
    if head.startswith(b"GIF8"):
        return Size(*struct.unpack("<HH", head[6:10]))
    if head[8:12] == b"WEBP":
        return _webp_size(head)
    return _jpeg_size(data) if head.startswith(b"\xff\xd8") else None


def _webp_size(head: bytes) -> Size:
    if head[12:16] == b"VP8X":
        return Size(int.from_bytes(head[24:27], "little") + 1, int.from_bytes(head[27:30], "little") + 1)
    if head[12:16] == b"VP8L":
        bits = int.from_bytes(head[21:25], "little")
        return Size((bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1)
    width, height = struct.unpack("<HH", head[26:30])
    return Size(width & 0x3FFF, height & 0x3FFF)


def _jpeg_size(data: _Base64) -> Size | None:
    offset = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        lead, marker, length, _, height, width = struct.unpack(">BBHBHH", data.read(offset, 9))
        if lead != 0xFF:
            return None
        if marker in _JPEG_FRAME_MARKERS:
            return Size(width, height)
        offset += 1 if marker == 0xFF else 2 + length
    return None
