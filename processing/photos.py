"""Photos as they come, read into upright 8-bit sRGB."""

import io
import os
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar

from PIL import ExifTags, Image, UnidentifiedImageError

from .photos_colours import to_srgb
from .photos_decoding import FORMATS, load_pixels, open_image
from .retry_after import Pacer, RequestError

Photo = str | os.PathLike[str] | bytes | Image.Image
Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_DOWNLOAD_BYTES = 200_000_000
DOWNLOAD_TIMEOUT_SECONDS = 30

HEIC_SUFFIXES = {".heic", ".heif"}
PHOTO_SUFFIXES = HEIC_SUFFIXES | {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
PHOTO_SUFFIXES |= {".jpe", ".jp2", ".pbm", ".pgm", ".ppm", ".pnm"}

# By EXIF orientation. Pillow's `exif_transpose` also rewrites the tags, and fails on odd ones.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# One lazily opened image may stand in a batch twice, and two threads cannot load it at once.
_CALLERS_IMAGE_LOCK = threading.Lock()
# Set in the threads of `read_ahead`, which could otherwise not be stopped during a server's pause.
_pacer: ContextVar[Pacer] = ContextVar("pacer")


class PhotoError(ValueError):
    """A photo that cannot be used. The message names it and gives the cause."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name, self.cause = name, cause

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}"


def is_url(photo: Photo) -> bool:
    return isinstance(photo, str) and photo.lower().startswith(("http://", "https://"))


def find_photos(folder: Path) -> list[Path]:
    """Every photo below `folder`, sorted. Hidden files and folders, such as macOS's `._` copies, are passed over."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in PHOTO_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    )


def open_photo(photo: str | os.PathLike[str] | bytes) -> io.BufferedReader | io.BytesIO:
    """The encoded bytes of a photo, as a file."""
    if isinstance(photo, bytes):
        return io.BytesIO(photo)
    if is_url(photo):
        return _download(str(photo))
    try:
        return Path(photo).open("rb")
    except OSError as error:
        raise PhotoError(str(photo), error.strerror or str(error)) from error


def read_photo(photo: Photo) -> Image.Image:
    """A path, URL, file's bytes or PIL image as a viewer shows it: upright, in sRGB, with transparency on white."""
    if not isinstance(photo, str | os.PathLike | bytes | Image.Image):
        raise TypeError(f"a photo is a path, a URL, a file's bytes or a PIL image, not {type(photo).__name__}")
    name = str(photo) if isinstance(photo, str | os.PathLike) else getattr(photo, "filename", "") or "photo"
    try:
        if isinstance(photo, Image.Image):
            with _CALLERS_IMAGE_LOCK:
                return _decode(photo)
        with open_photo(photo) as file:
            if not file.read(1):
                raise ValueError("the file is empty")
            return _decode(open_image(file))
    except PhotoError:
        raise
    except UnidentifiedImageError as error:
        needs_extra = Path(name).suffix.lower() in HEIC_SUFFIXES and "HEIF" not in FORMATS
        cause = "HEIC needs `pip install pillow-heif`" if needs_extra else "not a photo in a known format"
        raise PhotoError(name, cause) from error
    except Exception as error:  # Pillow's decoders raise many types on a damaged file.
        raise PhotoError(name, f"cannot be read: {' '.join(str(error).split()) or type(error).__name__}") from error


def read_ahead(read: Callable[[Item], Result], items: Iterable[Item], depth: int = 8) -> Iterator[Result | PhotoError]:
    """`read(item)` for each item in order, computed by threads at most `depth` items ahead of the caller.

    A `PhotoError` is yielded in its item's place, so that one bad photo does not cost the others.
    """

    def attempt(item: Item) -> Result | PhotoError:
        try:
            return read(item)
        except PhotoError as error:
            return PhotoError(error.name, error.cause)  # without the traceback, which holds the pixels

    pending: deque[Future[Result | PhotoError]] = deque()
    pacer = Pacer()
    pool = ThreadPoolExecutor(min(4, os.cpu_count() or 1), initializer=_pacer.set, initargs=(pacer,))
    try:
        for item in items:
            pending.append(pool.submit(attempt, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pacer.stop()
        pool.shutdown(cancel_futures=True)


def _download(url: str) -> io.BytesIO:
    from huggingface_hub.utils import httpx

    too_large = PhotoError(url, f"larger than the download limit of {MAX_DOWNLOAD_BYTES // 10**6} MB")

    def request() -> io.BytesIO:
        body = io.BytesIO()
        with httpx.stream(
            "GET", url, follow_redirects=True, timeout=DOWNLOAD_TIMEOUT_SECONDS, headers={"User-Agent": "dhpv"}
        ) as response:
            if "Retry-After" in response.headers:
                response.raise_for_status()
            if not response.is_success:
                raise PhotoError(url, f"HTTP {response.status_code} {response.reason_phrase}")
            if int(response.headers.get("Content-Length", 0)) > MAX_DOWNLOAD_BYTES:
                raise too_large
            for chunk in response.iter_bytes():
                body.write(chunk)
                if body.tell() > MAX_DOWNLOAD_BYTES:
                    raise too_large
        body.seek(0)
        return body

    try:
        return _pacer.get(Pacer()).send(request)
    except (RequestError, httpx.InvalidURL) as error:
        raise PhotoError(url, f"cannot be downloaded: {error}") from error


def _decode(stored: Image.Image) -> Image.Image:
    stored = load_pixels(stored)
    image = to_srgb(stored)
    if (turn := _turn_upright(stored)) is not None:
        image = image.transpose(turn)
    if image is not stored:
        image.info = {}  # or reading it again would turn it again
    return image


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, struct.error):  # tags that cannot be read spoil no pixel
        return None
