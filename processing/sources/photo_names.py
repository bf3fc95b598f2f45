"""From the name that a source gives a photo to the file that it means."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar
from urllib.parse import unquote, urlsplit

from dhpv.processing.photos import PHOTO_SUFFIXES, is_url

from .records import Record
from .splits import split_mentioned

T = TypeVar("T")

PHOTO_ENDING = re.compile(f"({'|'.join(map(re.escape, sorted(PHOTO_SUFFIXES)))})$", re.IGNORECASE)
MAX_DEPTH = 4  # Kaggle's photos lie three folders down


def stem(name: str) -> str:
    """A file's name without its folder and ending. Only a photo's ending counts as one: `1.5` stays `1.5`."""
    return PHOTO_ENDING.sub("", name.rpartition("/")[2])


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def visible_entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name))


def fold(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


class PathIndex(Generic[T]):
    """Finds items by the end of their path, as quickly when thousands of them are called `front.jpg`."""

    def __init__(self) -> None:
        self._by_stem: dict[str, list[tuple[str, T]]] = defaultdict(list)
        self._by_end: dict[tuple[str, int, bool], dict[str, list[T]]] = {}

    def add(self, path: str, item: T) -> None:
        """All paths are added before the first search."""
        folded = fold(path)
        self._by_stem[stem(folded)].append((folded, item))

    def ending_in(self, name: str) -> list[T]:
        """In any letter case. A name without a photo's ending fits any ending."""
        name = fold(name)
        if (name_stem := stem(name)) not in self._by_stem:
            return []
        depth, has_ending = name.count("/") + 1, bool(PHOTO_ENDING.search(name))
        if (key := (name_stem, depth, has_ending)) not in self._by_end:
            ends = self._by_end.setdefault(key, {})
            for path, item in self._by_stem[name_stem]:
                end = "/".join(path.rsplit("/", depth)[-depth:])
                ends.setdefault(end if has_ending else PHOTO_ENDING.sub("", end), []).append(item)
        return self._by_end[key].get(name, [])


class PhotoFolder:
    """Finds photos in and below a folder by the end of their path, in any letter case, with or without the ending."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve().as_posix()

    def locate(self, record: Record) -> None:
        """Set the record's photo, if the file exists, and spell its name as the file does."""
        if is_url(record.name):
            # Different URLs often end alike, so only the URL itself identifies the photo.
            record.url = record.name
            record.name = unquote(urlsplit(record.url).path).lstrip("/") or record.url
            return
        name = record.name.replace("\\", "/")
        record.name = name = posixpath.normpath(name) if "/" in name else name
        matches = self.find(name)
        if len(matches) > 1 and record.split:  # train/1.jpg or test/1.jpg
            matches = [path for path in matches if split_mentioned(Path(path).parent.name) == record.split] or matches
        if len(matches) > 1:
            first, second = sorted(matches)[:2]
            raise ValueError(
                f"{record.where}: {name!r} could be {first} or {second}; write more of its path, or give --image_root"
            )
        if matches:
            record.photo = matches[0]
            record.name = name[: name.rfind("/") + 1] + record.photo.rpartition("/")[2]

    def find(self, name: str) -> list[str]:
        """The files that a name with forward slashes may mean. One that lies just where it says beats all others."""
        # os.path, because building a Path for each of many rows would double the time of loading.
        if "." in name and os.path.isfile(exact := os.path.join(self.root, name)):  # noqa: PTH113, PTH118
            return [os.path.normpath(exact).replace(os.sep, "/")]
        if re.match("/|[A-Za-z]:/", name):  # an absolute path on another machine: its last folder must still agree
            name = "/".join(name.split("/")[-2:]).lstrip("/")
        matches = self._index.ending_in(name)
        if len(matches) < 2:
            return matches
        depth = f"{self.root}/{name}".count("/")
        return [path for path in matches if path.count("/") == depth] or matches

    @cached_property
    def _index(self) -> PathIndex[str]:
        index: PathIndex[str] = PathIndex()
        visited = set()
        for folder, subfolders, files in os.walk(self.root, followlinks=True):
            real = os.path.realpath(folder)
            depth = folder.count(os.sep) - self.root.count("/")
            go_on = real not in visited and depth < MAX_DEPTH
            subfolders[:] = sorted(name for name in subfolders if go_on and not is_hidden(name))
            if real not in visited:
                visited.add(real)
                prefix = Path(folder).as_posix()
                for name in files:
                    if PHOTO_ENDING.search(name) and not is_hidden(name):
                        index.add(f"{prefix}/{name}", f"{prefix}/{name}")
        return index
