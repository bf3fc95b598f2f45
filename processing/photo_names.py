"""From the name that a source gives a photo to the file that it means."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .records import Record
from .splits import split_in_name

PHOTO_ENDING = re.compile(r"\.(jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|hei[cf]|avif|p[bgpn]m|jp2)$", re.IGNORECASE)
MAX_DEPTH = 4  # Kaggle's photos lie three folders down


def is_url(name: str) -> bool:
    return name.startswith(("http://", "https://"))


def stem(name: str) -> str:
    """A file's name without its folder and ending. Only a photo's ending counts as one: `1.5` stays `1.5`."""
    return PHOTO_ENDING.sub("", name.rpartition("/")[2])


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$", "__MACOSX"))


def _fold(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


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
        record.photo = self._find(name, record)
        if record.photo:
            record.name = posixpath.join(posixpath.dirname(name), posixpath.basename(record.photo))

    def _find(self, name: str, record: Record) -> str | None:
        # os.path, because building a Path for each of many rows would double the time of loading.
        if "." in name and os.path.isfile(exact := os.path.join(self.root, name)):  # noqa: PTH113, PTH118
            return os.path.normpath(exact)
        wanted = _fold(name)
        matches = self._by_stem.get(stem(wanted))
        if not matches:
            return None
        if re.match("/|[a-z]:/", wanted):  # an absolute path on another machine: its last folder must still agree
            wanted = "/".join(wanted.split("/")[-2:]).lstrip("/")
        ends = {path: _fold(path if PHOTO_ENDING.search(wanted) else PHOTO_ENDING.sub("", path)) for path in matches}
        matches = [path for path in matches if ends[path].endswith(f"/{wanted}")]
        if len(matches) > 1:
            matches = (
                [path for path in matches if ends[path] == f"{_fold(self.root)}/{wanted}"]
                or [path for path in matches if record.split and split_in_name(Path(path).parent.name) == record.split]
                or matches
            )
        if len(matches) > 1:
            first, second = sorted(matches)[:2]
            raise ValueError(
                f"{record.where}: {name!r} could be {first} or {second}; write more of its path, or give --image_root"
            )
        return matches[0] if matches else None

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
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
                        index[stem(_fold(name))].append(f"{prefix}/{name}")
        return index
