"""Photos that lie inside an archive or a table, as files in the cache.

Each copy is named after its content, so an edited source never meets an old copy.
"""

import errno
import hashlib
import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .atomic import atomic_folder, write_atomically

MAX_UNPACKED_BYTES = 100_000_000_000
_CANNOT_WRITE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.ENOTDIR)


def cache_folder(kind: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE).absolute() / "dhpv" / kind


@contextmanager
def writing_to_cache(folder: Path) -> Iterator[None]:
    """Only writing needs permission, so a full cache may be read-only."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            raise
        raise _unwritable(folder, error, "HF_HOME, or HF_ASSETS_CACHE for this cache alone,") from error


@contextmanager
def explaining_an_unwritable_home() -> Iterator[None]:
    """For a whole command: Hugging Face's libraries write below HF_HOME, and do not say so when they cannot."""
    try:
        yield
    except (OSError, ValueError) as error:
        from huggingface_hub import constants

        home = Path(constants.HF_HOME)
        cause: BaseException | None = error
        while cause and "HF_HOME" not in str(cause):
            if isinstance(cause, OSError) and cause.errno in _CANNOT_WRITE and _on_the_way(cause.filename, home):
                raise _unwritable(home, cause, "HF_HOME") from error
            cause = cause.__cause__ or cause.__context__
        raise


def _unwritable(folder: Path, error: OSError, variable: str) -> OSError:
    return OSError(f"{folder}: cannot write to the cache ({error.strerror}); set {variable} to a writable folder")


def _on_the_way(path: object, home: Path) -> bool:
    return isinstance(path, str) and (Path(path).is_relative_to(home) or home.is_relative_to(path))


def store_photo(content: bytes) -> str:
    """The path of a file with this content."""
    path = cache_folder("embedded") / hashlib.sha256(content).hexdigest()[:32]
    if not path.exists() or path.stat().st_size != len(content):
        with writing_to_cache(path.parent):
            write_atomically(path, content, durable=False)
    return str(path)


def unpack(path: Path) -> Path:
    """A folder with the content of a zip archive."""
    from filelock import FileLock

    try:
        with zipfile.ZipFile(path) as archive:
            listing = [(member.filename, member.file_size, member.CRC) for member in archive.infolist()]
            folder = cache_folder("unpacked") / hashlib.sha256(ascii(listing).encode()).hexdigest()[:32]
            if folder.exists():
                return folder
            with writing_to_cache(folder.parent), FileLock(folder.with_suffix(".lock")):
                if not folder.exists():
                    _check_room(path, sum(size for _, size, _ in listing), folder.parent)
                    with atomic_folder(folder, durable=False, draft=folder.with_suffix(".part")) as draft:
                        archive.extractall(draft)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:  # RuntimeError: a password or a rare compression
        raise ValueError(f"{path}: cannot unpack the archive ({error})") from None
    return folder


def _check_room(path: Path, size: int, folder: Path) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise ValueError(f"{path}: it unpacks to {size:,} bytes, over the limit of {MAX_UNPACKED_BYTES:,}")
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(f"{path}: it unpacks to {size:,} bytes, and {folder} has only {free:,} free")
