"""What kind of source the user named, and which files and readers that takes."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .downloads import download_stanford_text
from .file_contents import read_json
from .json_formats import STANFORD_TEXT, read_json_file, read_stanford
from .local_copies import unpack
from .options import SourceOptions
from .photo_names import MAX_DEPTH, PhotoFolder, is_hidden
from .records import Record
from .splits import split_in_name, split_named
from .tables import read_dataset, read_delimited, read_json_lines, read_parquet

READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".json": read_json_file,
    ".parquet": read_parquet,
}
METADATA_FILES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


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
        return _read_file(path, options, split_in_name(path.stem))
    if source == "stanford":
        text = download_stanford_text()
        return _located(read_stanford(text, read_json(text), download=True), text.parent, options)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", str(source)) and path.suffix not in READERS and not path.parent.exists():
        return _read_datasets(_load_from_hub(str(source)), str(source), Path(), options)
    raise FileNotFoundError(f"{source}: no such file or folder")


def _read_file(path: Path, options: SourceOptions, split: str | None) -> Iterator[Record]:
    ending = path.suffix.lower()
    if path.name.lower().endswith(".json.zip"):
        ending = ".json"
    elif ending == ".zip":
        return _read_folder(unpack(path), options)
    elif ending not in READERS:
        advice = "save the sheet as 'CSV UTF-8'" if ending in (".xlsx", ".xls", ".ods", ".numbers") else None
        raise ValueError(f"{path}: cannot read this kind of file; {advice or 'use one of ' + ', '.join(READERS)}")
    root = path.absolute().parent
    if path.name in STANFORD_TEXT and (root / "images").is_dir():
        root /= "images"
    elif root.name.lower() == "annotations":  # COCO keeps its folders of photos beside this one
        root = root.parent
    return _located(READERS[ending](path, options), root, options, split)


def _read_folder(folder: Path, options: SourceOptions) -> Iterator[Record]:
    if (folder / "dataset_dict.json").exists() or (folder / "state.json").exists():
        yield from _read_datasets(_load_from_disk(folder), str(folder), folder, options)
    elif stanford := [folder / name for name in STANFORD_TEXT if (folder / name).exists()]:
        yield from _read_file(stanford[0], options, None)
    elif tables := _tables_in(folder):
        for path in tables:
            inner = path.parent.relative_to(folder)
            split = next(filter(None, map(split_in_name, [*inner.parts, path.stem])), None)
            for record in _read_file(path, options, split):
                if inner.parts and record.name:  # train/1.jpg is not test/1.jpg, even when both are missing
                    record.name = f"{inner.as_posix()}/{record.name}"
                yield record
    elif len(inside := _listing(folder)) == 1 and inside[0].is_dir():  # as archives often wrap their content
        yield from _read_folder(inside[0], options)
    else:
        raise FileNotFoundError(f"{folder}: no paragraphs here; add a metadata.csv with the columns file_name and text")


def _listing(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name))


def _metadata_files(folder: Path, depth: int = 0) -> Iterator[Path]:
    """An imagefolder's metadata: at its top, or in the folders of its splits or classes."""
    with os.scandir(folder) as scan:
        entries = sorted((entry.name, entry.is_dir()) for entry in scan if not is_hidden(entry.name))
    found = [name for name, _ in entries if name.lower() in METADATA_FILES]
    if len(found) > 1:
        raise ValueError(f"{folder}: it has both {' and '.join(found)}; name the file to read")
    yield from (folder / name for name in found)
    for name, is_folder in entries:
        if is_folder and depth < MAX_DEPTH:
            yield from _metadata_files(folder / name, depth + 1)


def _tables_in(folder: Path) -> list[Path]:
    """The data files that make up the folder's dataset, provided that there is no doubt which they are."""
    metadata = list(_metadata_files(folder))
    if any(path.parent == folder or split_in_name(str(path.parent.relative_to(folder))) for path in metadata):
        return metadata
    places = [place for place in (folder, folder / "data", folder / "annotations") if place.is_dir()]
    for place in places:
        split_folders = [path for path in _listing(place) if split_named(path.name) and path.is_dir()]
        if files := _data_files(place):
            if len({_family(path) for path in files}) > 1:
                raise ValueError(f"{folder}: name the file to read, one of {', '.join(p.name for p in files):.300}")
            return files
        if files := [path for split_folder in split_folders for path in _tables_in(split_folder)]:
            return files
    return metadata


def _family(path: Path) -> tuple[str, ...]:
    """What the parts of one dataset have in common, and a file of results or a backup beside them lacks."""
    if path.suffix == ".parquet":
        return ()
    words = re.findall(r"[^\W\d_]+", path.name.casefold())
    return tuple(word for word in words if not split_named(word)) if split_in_name(path.stem) else ("", path.name)


def _data_files(folder: Path) -> list[Path]:
    # A .txt file is more often a note than a table, and of COCO's files only the captions hold text.
    return [
        path
        for path in _listing(folder)
        if path.suffix.lower() in READERS.keys() - {".txt"}
        and not path.name.startswith(("instances_", "person_keypoints_"))
    ]


def _read_datasets(data: Any, name: str, root: Path, options: SourceOptions) -> Iterator[Record]:
    import datasets

    parts = data if isinstance(data, Mapping) else {str(getattr(data, "split", "train")): data}
    for key, dataset in parts.items():
        if not isinstance(dataset, datasets.Dataset):
            raise ValueError(f"expected a path, a Dataset or a DatasetDict, not {type(dataset).__name__}")
        split = split_named(key) or split_in_name(key)
        if split is None and len(parts) > 1:
            raise ValueError(f"{name}: cannot tell whether its split {key!r} is train, validation or test")
        where = f"{name}, split {key}" if isinstance(data, Mapping) else name
        yield from _located(read_dataset(dataset, where, options), root, options, split)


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
    records: Iterable[Record], root: Path, options: SourceOptions, split: str | None = None
) -> Iterator[Record]:
    photos = PhotoFolder(root if options.image_root is None else Path(options.image_root).expanduser())
    for record in records:
        record.split = record.split or split
        if record.name and not record.photo:
            photos.locate(record)
        yield record
