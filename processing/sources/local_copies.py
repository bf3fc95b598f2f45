"""Photos that lie inside an archive or a table, as files in the cache.

Each copy is named after its content, so an edited source never meets an old copy.
"""

import hashlib
import shutil
import zipfile
import zlib
from pathlib import Path

from .atomic import atomic_folder, write_atomically

MAX_UNPACKED_BYTES = 100_000_000_000


def cache_folder(kind: str) -> Path:
    from huggingface_hub import constants

    folder = Path(constants.HF_ASSETS_CACHE).absolute() / "dhpv" / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def store_photo(content: bytes) -> str:
    """The path of a file with this content."""
    path = cache_folder("embedded") / hashlib.sha256(content).hexdigest()[:32]
    if not path.exists() or path.stat().st_size != len(content):
        write_atomically(path, content, durable=False)
    return str(path)


def unpack(path: Path) -> Path:
    """A folder with the content of a zip archive."""
    from filelock import FileLock

    try:
        with zipfile.ZipFile(path) as archive:
            listing = [(member.filename, member.file_size, member.CRC) for member in archive.infolist()]
            folder = cache_folder("unpacked") / hashlib.sha256(ascii(listing).encode()).hexdigest()[:32]
            with FileLock(folder.with_suffix(".lock")):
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
