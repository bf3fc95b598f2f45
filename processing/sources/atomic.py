"""Files and folders that appear whole or not at all. What they replace stays until then."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def write_atomically(path: Path, content: bytes, durable: bool = True) -> None:
    try:
        with atomic_file(path, durable) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # the draft's name means nothing to a user


@contextmanager
def atomic_file(path: Path, durable: bool = True) -> Iterator[Path]:
    """A path to write to, which becomes `path` if the block ends without an error.

    `durable` waits for the disk, which a cache that checks its files can do without.
    """
    path = path.resolve()  # a link keeps pointing to the file
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = _draft_beside(path)
    try:
        yield draft
        if durable:
            _flush_to_disk(draft)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def atomic_folder(path: Path, durable: bool = True, merge: bool = False, draft: Path | None = None) -> Iterator[Path]:
    """An empty folder to fill, which becomes `path` if the block ends without an error.

    With `merge`, its files move into `path` one by one, and those of other names stay. It lies beside `path`, so
    relative links hold. A caller that holds a lock may name a `draft` instead, which clears what a killed one left.
    """
    path = path.resolve()
    draft = draft or _draft_beside(path)
    shutil.rmtree(draft, ignore_errors=True)
    try:
        draft.mkdir(parents=True)
        yield draft
        for file in draft.rglob("*") if durable else ():
            if file.is_file() and not file.is_symlink():
                _flush_to_disk(file)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(path)
        elif merge:
            for file in draft.iterdir():
                file.replace(path / file.name)
        else:
            _swap(draft, path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _swap(new: Path, path: Path) -> None:
    """No portable call renames onto a full folder, so the old one steps aside, and comes back after a failure."""
    old = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.old")
    try:
        path.rename(old)
        new.rename(path)
    finally:
        if not path.exists():
            old.rename(path)
    shutil.rmtree(old, ignore_errors=True)


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.part")


def _flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
