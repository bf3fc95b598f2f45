"""What kind of source the user named, and which readers that takes."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from .delimited import read_delimited
from .downloads import download_stanford_text
from .file_contents import read_json
from .folders import Guess, may_be_results, named_split, other_tables, tables_in, usual_tables, wrapped_folder
from .json_formats import STANFORD_TEXT, read_json_file, read_stanford
from .local_copies import unpack
from .options import SourceOptions
from .photo_names import PhotoFolder, visible_entries
from .records import Record
from .results import is_own_results
from .splits import guess_split, split_mentioned
from .stored_datasets import load_from_disk, load_from_hub
from .tables import read_dataset, read_parquet
from .text_files import read_text_files
from .workbooks import read_workbook

logger = logging.getLogger(__name__)

READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".token": read_delimited,
    ".xlsx": read_workbook,
    ".jsonl": read_json_file,
    ".ndjson": read_json_file,
    ".json": read_json_file,
    ".parquet": read_parquet,
}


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
        return _read_file(path, options, named_split(path, path.parent))
    if source == "stanford":
        text = download_stanford_text()
        return _located(read_stanford(text, read_json(text), download=True), text.parent, options)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) and path.suffix not in READERS and not path.parent.exists():
        return _read_datasets(load_from_hub(str(source)), str(source), Path(), options)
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
        yield from _read_datasets(load_from_disk(folder), str(folder), folder, options)
    elif stanford := [folder / name for name in STANFORD_TEXT if (folder / name).exists()]:
        yield from _read_file(stanford[0], options, (None, ""))
    elif tables := tables_in(folder, usual_tables):
        for path in visible_entries(folder):
            if path not in tables and may_be_results(path):
                logger.warning("%s: passed over, because it looks like a model's results", path)
        yield from _read_tables(tables, folder, options)
    elif inner := wrapped_folder(folder):
        yield from _read_folder(inner, options)
    elif records := read_text_files(folder):
        yield from _split_by_folder(records, folder, options)
    elif tables := tables_in(folder, other_tables) or tables_in(folder, may_be_results):
        yield from _read_tables(tables, folder, options)
    elif options.bare_photos and (records := read_text_files(folder, bare_photos=True)):
        yield from _split_by_folder(records, folder, options)
    else:
        raise FileNotFoundError(
            f"{folder}: no paragraphs by people here; add a .txt beside each photo, or a metadata.csv with the "
            "columns file_name and text"
        )


def _split_by_folder(records: list[Record], folder: Path, options: SourceOptions) -> Iterator[Record]:
    guess_of = cache(lambda inner: named_split(folder / inner, folder))
    for record in records:
        if options.guess_splits:
            guess_split(record, *guess_of(record.name.rpartition("/")[0]))
        yield record


def _read_tables(tables: list[Path], folder: Path, options: SourceOptions) -> Iterator[Record]:
    for path in tables:
        inner = path.parent.relative_to(folder)
        for record in _read_file(path, options, named_split(path, folder)):
            if inner.parts and record.name:  # train/1.jpg is not test/1.jpg, even when both are missing
                record.name = f"{inner.as_posix()}/{record.name}"
            yield record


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
