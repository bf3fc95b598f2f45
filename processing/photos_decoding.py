"""A photo's file to its stored pixels. Pillow's switches for all this are global, so none of them is used."""

import hashlib
import io
import re
import struct
import zlib
from contextlib import suppress
from typing import IO, Any

from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

MAX_PIXELS = 250_000_000
MAX_METADATA_BYTES = 16_000_000

# Named one by one because Pillow also opens PostScript, by running it.
FORMATS = ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "PPM", "JPEG2000"]
try:
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")
except ImportError:
    pass

_JPEG_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # not a stuffed byte, a filler or a restart
_START_OF_SCAN, _END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_PADDINGS = (bytes(16), bytes(range(251, 75, -11)))


def open_image(file: IO[bytes]) -> Image.Image:
    """As `Image.open`, whose limit on pixels is lower than a phone's camera."""
    file.seek(0)
    prefix = file.read(16)
    Image.preinit()
    for name in FORMATS:
        if name not in Image.OPEN:
            Image.init()
        opener, accepts = Image.OPEN[name]
        if accepts and (verdict := accepts(prefix)) and not isinstance(verdict, str):  # text says why it cannot
            file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):  # how an opener declines a file
                return _OPENERS.get(name, opener)(file, "")
    raise UnidentifiedImageError


def load_pixels(image: Image.Image) -> Image.Image:
    """At full size: JPEG's quicker reduced decoding would give a photo and its lossless copy different features."""
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    try:
        image.load()
    except OSError:
        if isinstance(image, JpegImagePlugin.JpegImageFile) and image.fp:
            image.fp.seek(0)
            if whole := _without_end_marker(image.fp.read(), len(image.getbands())):
                return whole
        raise
    return image


class _Jpeg(JpegImagePlugin.JpegImageFile):
    def _read_dpi_from_exif(self) -> None:
        """We need no resolution, and Pillow declines a file over an odd one."""


def _without_end_marker(content: bytes, channels: int) -> Image.Image | None:
    """The JPEG, if every pixel is there: all its scans have begun, and what is put after the last changes nothing."""
    scans = _jpeg_scans(content)
    if sum(scans) != 64 * channels:
        return None
    # A single scan decodes without the marker, which would make the decoder fill a gap with grey.
    ending = _END_OF_IMAGE if len(scans) > 1 else b""
    digests = set()
    for padding in _PADDINGS:
        image = _Jpeg(io.BytesIO(content.removesuffix(b"\xff") + padding + ending))
        digests.add(hashlib.sha256(image.tobytes()).digest())
    return image if len(digests) == 1 else None


def _jpeg_scans(content: bytes) -> list[int]:
    """For each scan, how many coefficients it brings to their last bit. A channel has 64."""
    scans, position = [], 2
    while marker := _JPEG_MARKER.search(content, position):
        position = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2], "big")
        if marker[0] == _START_OF_SCAN and marker.end() + 8 <= position <= len(content):
            first, last, precision = content[position - 3 : position]
            scans.append(0 if precision & 15 else content[marker.end() + 2] * (last - first + 1))
    return scans


class _Tiff(TiffImagePlugin.TiffImageFile):
    def _setup(self) -> None:
        """Pillow knows few layouts of deep grey in which white is zero. Their numbers are read as any others."""
        tags = self.tag_v2
        if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 and tags.get(ExifTags.Base.BitsPerSample, [1])[0] > 8:
            tags[ExifTags.Base.PhotometricInterpretation] = 1
            super()._setup()
            tags[ExifTags.Base.PhotometricInterpretation] = 0
        else:
            super()._setup()

    def load_prepare(self) -> None:
        """Pillow would apply its own limit on pixels again here."""
        stored_size = self.tag_v2[ExifTags.Base.ImageWidth], self.tag_v2[ExifTags.Base.ImageLength]
        self.im = Image.new(self.mode, stored_size).im
        super().load_prepare()


def _open_png(file: IO[bytes], _: str) -> Image.Image:
    """Pillow refuses long metadata, so it gets the file without any, and then the parts that bear on the pixels."""
    content = file.read()
    kept, position = [content[:8]], 8
    metadata: dict[bytes, tuple[bytes, bytes]] = {}
    while position < len(content):
        end = position + 12 + int.from_bytes(content[position : position + 4], "big")
        chunk, position = content[position:end], end
        if (kind := chunk[4:8]) in (b"tEXt", b"zTXt", b"iTXt", b"iCCP"):
            keyword, _separator, body = chunk[8:-4].partition(b"\0")
            metadata[kind if kind == b"iCCP" else keyword] = kind, body
        else:
            kept.append(chunk)
        if kind == b"IEND" or not kind.isalpha():
            break
    image = PngImagePlugin.PngImageFile(io.BytesIO(b"".join(kept)))
    for keyword, key in {b"iCCP": "icc_profile", b"XML:com.adobe.xmp": "xmp", b"exif": "exif"}.items():
        if keyword in metadata:
            image.info[key] = _png_text(*metadata[keyword])
    if raw_exif := metadata.get(b"Raw profile type exif"):
        image.info["Raw profile type exif"] = _png_text(*raw_exif).decode("latin-1")
    return image


def _png_text(kind: bytes, body: bytes) -> bytes:
    if kind == b"iTXt":
        compressed, text = body.startswith(b"\1"), body[2:].split(b"\0", 2)[-1]
    else:
        compressed, text = (False, body) if kind == b"tEXt" else (True, body[1:])
    try:
        return zlib.decompressobj().decompress(text, MAX_METADATA_BYTES) if compressed else text
    except zlib.error:
        return b""


_OPENERS: dict[str, Any] = {"JPEG": _Jpeg, "PNG": _open_png, "TIFF": _Tiff}
