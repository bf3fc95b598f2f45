"""What kind of source the user named, and which files and readers that takes."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from .delimited import read_delimited
from .downloads import download_stanford_text
from .file_contents import JSON_LINES_ENDINGS, read_json
from .json_formats import STANFORD_TEXT, read_json_file, read_stanford
from .local_copies import unpack
from .options import SourceOptions
from .photo_names import MAX_DEPTH, PhotoFolder, is_hidden
from .records import Record
from .results import has_shape_of_results, is_own_results
from .splits import guess_split, other_words, split_in_name, split_mentioned, split_named
from .tables import read_dataset, read_json_lines, read_parquet
from .text_files import read_text_files
from .workbooks import read_workbook

logger = logging.getLogger(__name__)

READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".token": read_delimited,
    ".xlsx": read_workbook,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json_file,
    ".parquet": read_parquet,
}
METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
# Of COCO's files, only the captions hold text.
COCO_WITHOUT_TEXT = ("instances_", "person_keypoints_", "image_info_", "panoptic_", "stuff_")

Guess = tuple[str | None, str]  # a split, and the name that it was read from


def read_source(source: Any, options: SourceOptions) -> Iterator[Record]:
    """Every row of the source, with its photo found if that is on this machine."""
    if options.image_root is not None and not Path(options.image_root).expanduser().is_dir():
        raise FileNotFoundError(f"{options.image_root}: --image_root is not a folder")
    if not isinstance(source, str | os.PathLike):
        return _read_datasets(source, "the dataset", Path(), options)
    path = Path(source).expanduser()
    if path.is_dir():
        return _read_folder(path, options)
    if path.exists():
        return _read_file(path, options, _named_split(path, path.parent))
    if source == "stanford":
        text = download_stanford_text()
        return _located(read_stanford(text, read_json(text), download=True), text.parent, options)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) and path.suffix not in READERS and not path.parent.exists():
        return _read_datasets(_load_from_hub(str(source)), str(source), Path(), options)
    raise FileNotFoundError(f"{source}: no such file or folder")


def _read_file(path: Path, options: SourceOptions, guess: Guess) -> Iterator[Record]:
    if is_own_results(path):
        raise ValueError(f"{path}: these are results of `dhpv describe`, and references must be written by people")
    ending = path.suffix.lower()
    if path.name.lower().endswith(".json.zip"):
        ending = ".json"
    elif ending == ".zip":
        return _read_folder(unpack(path), options)
    elif ending not in READERS:
        advice = "save the sheet as .xlsx or 'CSV UTF-8'" if ending in (".xls", ".ods", ".numbers") else None
        raise ValueError(f"{path}: cannot read this kind of file; {advice or 'use one of ' + ', '.join(READERS)}")
    root = path.absolute().parent
    if path.name in STANFORD_TEXT and (root / "images").is_dir():
        root /= "images"
    elif root.name.lower() == "annotations":  # COCO keeps its folders of photos beside this one
        root = root.parent
    return _located(READERS[ending](path, options), root, options, guess)


def _read_folder(folder: Path, options: SourceOptions) -> Iterator[Record]:
    if (folder / "dataset_dict.json").exists() or (folder / "state.json").exists():
        yield from _read_datasets(_load_from_disk(folder), str(folder), folder, options)
    elif stanford := [folder / name for name in STANFORD_TEXT if (folder / name).exists()]:
        yield from _read_file(stanford[0], options, (None, ""))
    elif tables := _tables_in(folder, _usual_tables):
        for path in _listing(folder):
            if path not in tables and _may_be_results(path):
                logger.warning("%s: passed over, because it looks like a model's results", path)
        yield from _read_tables(tables, folder, options)
    elif inner := _wrapped_folder(folder):
        yield from _read_folder(inner, options)
    elif records := read_text_files(folder):
        yield from _split_by_folder(records, folder, options)
    elif tables := _tables_in(folder, _other_tables) or _tables_in(folder, _may_be_results):
        yield from _read_tables(tables, folder, options)
    elif options.bare_photos and (records := read_text_files(folder, bare_photos=True)):
        yield from _split_by_folder(records, folder, options)
    else:
        raise FileNotFoundError(
            f"{folder}: no paragraphs by people here; add a .txt beside each photo, or a metadata.csv with the "
            "columns file_name and text"
        )


def _split_by_folder(records: list[Record], folder: Path, options: SourceOptions) -> Iterator[Record]:
    guess_of = cache(lambda inner: _named_split(folder / inner, folder))
    for record in records:
        if options.guess_splits:
            guess_split(record, *guess_of(record.name.rpartition("/")[0]))
        yield record


def _read_tables(tables: list[Path], folder: Path, options: SourceOptions) -> Iterator[Record]:
    for path in tables:
        inner = path.parent.relative_to(folder)
        for record in _read_file(path, options, _named_split(path, folder)):
            if inner.parts and record.name:  # train/1.jpg is not test/1.jpg, even when both are missing
                record.name = f"{inner.as_posix()}/{record.name}"
            yield record


def _named_split(path: Path, top: Path) -> Guess:
    """From the first name on the way down from `top` that stands for a split."""
    for part in path.relative_to(top).parts:
        top /= part
        if split_mentioned(name := _bare_name(top)):
            # A file called `flickr_test` needs no neighbour: alone, it cannot take rows from another split.
            last_word = re.split("[_.-]", name.rstrip("0123456789_-"))[-1] if top.is_file() else ""
            split = split_named(last_word) or split_in_name(name)
            if split := split or split_in_name(name, map(_bare_name, _listing(top.parent))):
                return split, f"the name {part!r}"
    return None, ""


def _bare_name(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.name.removesuffix(".zip")).stem


def _wrapped_folder(folder: Path) -> Path | None:
    """Archives often wrap their content in one folder."""
    inside = list(islice((path for path in _listing(folder) if not (path.is_file() and is_own_results(path))), 2))
    return inside[0] if len(inside) == 1 and inside[0].is_dir() and not split_named(inside[0].name) else None


def _listing(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name))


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


def _tables_in(folder: Path, choose: Callable[[Path], bool]) -> list[Path]:
    """The data files that make up the folder's dataset, provided that there is no doubt which they are."""
    metadata = list(_metadata_files(folder))
    if any(path.parent == folder or _named_split(path.parent, folder)[0] for path in metadata):
        return metadata
    places = [place for place in (folder, folder / "data", folder / "annotations") if place.is_dir()]
    for place in places:
        split_folders = [path for path in _listing(place) if split_named(path.name) and path.is_dir()]
        if files := [path for path in _listing(place) if choose(path)]:
            if len({_family(path) for path in files}) > 1:
                raise ValueError(f"{folder}: name the file to read, one of {', '.join(p.name for p in files):.300}")
            return files
        if files := [path for split_folder in split_folders for path in _tables_in(split_folder, choose)]:
            return files
    return metadata


def _family(path: Path) -> tuple[str, ...]:
    """What the parts of one dataset have in common, and a file of results or a backup beside them lacks."""
    if path.suffix == ".parquet":
        return ()
    return other_words(path.name) if split_mentioned(path.stem) else ("", path.name)


def _usual_tables(path: Path) -> bool:
    usual = READERS.keys() - {".txt", ".token", ".xlsx"}
    fits = path.suffix.lower() in usual and not path.name.startswith(COCO_WITHOUT_TEXT) and path.is_file()
    return fits and not is_own_results(path) and not _may_be_results(path)


def _may_be_results(path: Path) -> bool:
    """Such a file is read only where nothing else holds paragraphs, and our own results never are."""
    is_json = path.suffix.lower() in (".json", *JSON_LINES_ENDINGS) and path.is_file()
    return is_json and has_shape_of_results(path) and not is_own_results(path)


def _other_tables(path: Path) -> bool:
    """These count only where there is nothing else: a workbook is often a CSV's original, and a .txt file a note."""
    return bool(re.search(r"\.xlsx$|\.token(\.txt)?$|^captions\.txt$", path.name.lower()))


def _read_datasets(data: Any, name: str, root: Path, options: SourceOptions) -> Iterator[Record]:
    import datasets

    parts = data if isinstance(data, Mapping) else {str(getattr(data, "split", "train")): data}
    for key, dataset in parts.items():
        if not isinstance(dataset, datasets.Dataset):
            raise ValueError(f"expected a path, a Dataset or a DatasetDict, not {type(dataset).__name__}")
        split = split_mentioned(key)
        if split is None and len(parts) > 1:
            raise ValueError(f"{name}: cannot tell whether its split {key!r} is train, validation or test")
        where = f"{name}, split {key}" if isinstance(data, Mapping) else name
        yield from _located(_in_split(read_dataset(dataset, where, options), split), root, options)


def _in_split(records: Iterable[Record], split: str | None) -> Iterator[Record]:
    for record in records:
        record.split = record.split or split
        yield record


def _load_from_disk(folder: Path) -> Any:
    import datasets

    try:
        return datasets.load_from_disk(str(folder), keep_in_memory=False)
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"{folder}: cannot load the saved dataset ({_first_line(error)})") from error


def _load_from_hub(name: str) -> Any:
    import datasets

    try:
        return datasets.load_dataset(name)
    except Exception as error:  # datasets and its HTTP client raise many kinds that share no base
        raise OSError(
            f"{name}: no such file or folder, and loading it from the Hub failed ({_first_line(error)})"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _located(
    records: Iterable[Record], root: Path, options: SourceOptions, guess: Guess = (None, "")
) -> Iterator[Record]:
    photos = PhotoFolder(root if options.image_root is None else Path(options.image_root).expanduser())
    for record in records:
        if options.guess_splits:
            guess_split(record, *guess)
        if record.unannotated:
            record.split = record.split or "test"
        if record.name and not record.photo:
            photos.locate(record)
        yield record
