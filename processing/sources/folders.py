"""Which of a folder's files make up its dataset, and which split each name stands for."""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from .file_contents import JSON_LINES_ENDINGS
from .photo_names import MAX_DEPTH, is_hidden, visible_entries
from .results import has_shape_of_results, is_own_results
from .splits import other_words, split_in_name, split_mentioned, split_named

USUAL_ENDINGS = (".csv", ".tsv", ".json", ".parquet", *JSON_LINES_ENDINGS)
METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
# Of COCO's files, only the captions hold text.
COCO_WITHOUT_TEXT = ("instances_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")

Guess = tuple[str | None, str]  # a split, and the name that it was read from


def tables_in(folder: Path, choose: Callable[[Path], bool]) -> list[Path]:
    """The data files that make up the folder's dataset, provided that there is no doubt which they are."""
    metadata = list(_metadata_files(folder))
    if any(path.parent == folder or named_split(path.parent, folder)[0] for path in metadata):
        return metadata
    places = [place for place in (folder, folder / "data", folder / "annotations") if place.is_dir()]
    for place in places:
        split_folders = [path for path in visible_entries(place) if split_named(path.name) and path.is_dir()]
        if files := [path for path in visible_entries(place) if choose(path)]:
            if len({_family(path) for path in files}) > 1:
                raise ValueError(f"{folder}: name the file to read, one of {', '.join(p.name for p in files):.300}")
            return files
        if files := [path for split_folder in split_folders for path in tables_in(split_folder, choose)]:
            return files
    return metadata


def usual_tables(path: Path) -> bool:
    fits = path.suffix.lower() in USUAL_ENDINGS and not path.name.startswith(COCO_WITHOUT_TEXT) and path.is_file()
    return fits and not is_own_results(path) and not may_be_results(path)


def may_be_results(path: Path) -> bool:
    """Such a file is read only where nothing else holds paragraphs, and our own results never are."""
    is_json = path.suffix.lower() in (".json", *JSON_LINES_ENDINGS) and path.is_file()
    return is_json and has_shape_of_results(path) and not is_own_results(path)


def other_tables(path: Path) -> bool:
    """These count only where there is nothing else: a workbook is often a CSV's original, and a .txt file a note."""
    return bool(re.search(r"\.xlsx$|\.token(\.txt)?$|^captions\.txt$", path.name.lower()))


def wrapped_folder(folder: Path) -> Path | None:
    """Archives often wrap their content in one folder."""
    content = (path for path in visible_entries(folder) if not (path.is_file() and is_own_results(path)))
    inside = list(islice(content, 2))
    return inside[0] if len(inside) == 1 and inside[0].is_dir() and not split_named(inside[0].name) else None


def named_split(path: Path, top: Path) -> Guess:
    """From the first name on the way down from `top` that stands for a split."""
    for part in path.relative_to(top).parts:
        top /= part
        if split_mentioned(name := _bare_name(top)):
            # A file called `flickr_test` needs no neighbour: alone, it cannot take rows from another split.
            last_word = re.split("[_.-]", name.rstrip("0123456789_-"))[-1] if top.is_file() else ""
            split = split_named(last_word) or split_in_name(name)
            if split := split or split_in_name(name, map(_bare_name, visible_entries(top.parent))):
                return split, f"the name {part!r}"
    return None, ""


def _bare_name(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.name.removesuffix(".zip")).stem


def _metadata_files(folder: Path, depth: int = 0) -> Iterator[Path]:
    """An imagefolder's metadata: at its top, or in the folders of its splits or classes."""
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan if not is_hidden(entry.name))
    found = [name for name, _ in entries if name.lower() in METADATA_FILES and not is_own_results(folder / name)]
    if len(found) > 1:
        raise ValueError(f"{folder}: it has both {' and '.join(found)}; name the file to read")
    yield from (folder / name for name in found)
    for name, is_folder in entries:
        if is_folder and depth < MAX_DEPTH:
            yield from _metadata_files(folder / name, depth + 1)


def _family(path: Path) -> tuple[str, ...]:
    """What the parts of one dataset have in common, and a file of results or a backup beside them lacks."""
    if path.suffix == ".parquet":
        return ()
    return other_words(path.name) if split_mentioned(path.stem) else ("", path.name)
