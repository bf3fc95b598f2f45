"""Which photos are copies of one another, whatever tags, ratings or comments their files carry."""

import hashlib
import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator

from PIL import Image, TiffImagePlugin

from .records import Record

_FIRST_BYTES = 1024
_PNG_PICTURE = {b"IHDR", b"PLTE", b"tRNS", b"IDAT"}
_WEBP_PICTURE = {b"VP8 ", b"VP8L", b"ALPH", b"ANMF"}

Span = tuple[int, int]


def group_copies(records: list[Record]) -> list[list[Record]]:
    """Groups of records whose files hold the same encoded picture. Few are read whole: most differ at the start."""
    groups = [[record for record in records if record.photo]]
    for limit in (_FIRST_BYTES, None):
        groups = [alike for group in groups for alike in _alike(group, limit)]
    return groups


def _alike(records: list[Record], limit: int | None) -> list[list[Record]]:
    groups = defaultdict(list)
    for record in records:
        try:
            groups[_digest(str(record.photo), limit)].append(record)
        except (OSError, ValueError):  # an unreadable or empty photo is reported by whatever needs to decode it
            continue
    return [group for group in groups.values() if len(group) > 1]


def _digest(path: str, limit: int | None) -> bytes:
    """Of the picture's first `limit` bytes, or of all. A file of another format, or a damaged one, counts whole."""
    with open(path, "rb", buffering=0) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:  # noqa: PTH123
        try:
            picture = _joined(content, _picture_spans(path, content, limit), limit)
        except (struct.error, OSError, SyntaxError, Image.DecompressionBombError):
            picture = bytearray()
        return hashlib.sha256(picture or content[:limit]).digest()


def _joined(content: mmap.mmap, spans: Iterator[Span], limit: int | None) -> bytearray:
    picture = bytearray()
    for start, end in spans:
        picture += content[start : min(end, start + limit - len(picture)) if limit else end]
        if len(picture) == limit:
            break
    return picture


def _picture_spans(path: str, content: mmap.mmap, limit: int | None) -> Iterator[Span]:
    start = content[:12]
    if start.startswith(b"\xff\xd8"):
        return _jpeg_spans(content, limit)
    if start.startswith(b"\x89PNG"):
        return _png_spans(content)
    if start.endswith(b"WEBP"):
        return _webp_spans(content)
    return _tiff_spans(path) if start.startswith(tuple(TiffImagePlugin.PREFIXES)) else iter(())


def _jpeg_spans(content: mmap.mmap, limit: int | None) -> Iterator[Span]:
    position = 2
    while True:
        marker, size = struct.unpack_from(">HH", content, position)
        if marker == 0xFFDA:  # the scans, up to the end marker, behind which phones append more
            last = position + limit if limit else len(content)
            end = content.find(b"\xff\xd9", position, last + 1)
            yield position, last if end < 0 else end
            return
        if marker < 0xFF00:
            raise SyntaxError("not a JPEG marker")
        # Tables, and not the APP and comment segments. They tell few photos apart, so a first look skips them.
        if marker < 0xFFE0 and not limit:
            yield position, position + 2 + size
        position += 1 if marker == 0xFFFF else 2 + size


def _png_spans(content: mmap.mmap) -> Iterator[Span]:
    position, kind = 8, b""
    while kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", content, position)
        if kind in _PNG_PICTURE:
            yield position + 8, position + 8 + size
        position += 12 + size


def _webp_spans(content: mmap.mmap) -> Iterator[Span]:
    position = 12
    while position + 8 <= len(content):
        kind, size = struct.unpack_from("<4sI", content, position)
        if kind in _WEBP_PICTURE:
            yield position + 8, position + 8 + size
        position += 8 + size + size % 2


def _tiff_spans(path: str) -> Iterator[Span]:
    with TiffImagePlugin.TiffImageFile(path) as image:
        tags = image.tag_v2
        starts = tags.get(TiffImagePlugin.STRIPOFFSETS) or tags.get(TiffImagePlugin.TILEOFFSETS, ())
        sizes = tags.get(TiffImagePlugin.STRIPBYTECOUNTS) or tags.get(TiffImagePlugin.TILEBYTECOUNTS, ())
    return ((start, start + size) for start, size in zip(starts, sizes, strict=False))
