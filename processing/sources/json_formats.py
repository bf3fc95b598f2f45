"""JSON files, told apart by their shape: Stanford's paragraphs, COCO's captions, Karpathy's splits or a plain list."""

import logging
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .file_contents import is_json_lines, read_json
from .options import SourceOptions
from .records import Record, as_name, as_paragraphs, report
from .splits import split_named
from .tables import read_json_lines, read_objects

logger = logging.getLogger(__name__)

STANFORD_TEXT = ("paragraphs_v1.json", "paragraphs_v1.json.zip")
STANFORD_SPLITS = {"train": "train_split.json", "validation": "val_split.json", "test": "test_split.json"}


def read_json_file(path: Path, options: SourceOptions) -> Iterator[Record]:
    if path.suffix.lower() != ".zip" and is_json_lines(path):
        return read_json_lines(path, options)
    content = read_json(path)
    if isinstance(content, list):
        keys = content[0].keys() if content and isinstance(content[0], dict) else set()
        if path.name in STANFORD_TEXT or (keys == {"url", "image_id", "paragraph"} and not options.names_columns):
            return read_stanford(path, content)
        return read_objects(_entries(content, f"{path}, entry"), options)
    if isinstance(content, dict) and ("annotations" in content or _is_image_info(content)):
        return _read_coco(path, content)
    if isinstance(content, dict) and "images" in content:
        return _read_karpathy(path, content)
    raise ValueError(f"{path}: expected a list of rows, COCO's 'annotations' or Karpathy's 'images'")


def read_stanford(path: Path, rows: Any, download: bool = False) -> Iterator[Record]:
    """`[{url, image_id, paragraph}]`, with the lists of each split's ids beside it."""
    split_of = _stanford_splits(path)
    unlisted = []
    for where, row in _entries(rows, f"{path}, entry"):
        image_id = as_name(_field(row, "image_id", where), where)
        references = as_paragraphs(_field(row, "paragraph", where), where)
        url = _field(row, "url", where) if download else None
        split = split_of.get(image_id)
        record = Record(where, references, image_id, image_id, split, url=url, first_only=True, name_is_id=True)
        if record.split or not split_of:
            yield record
        else:
            unlisted.append(record)
    report("paragraphs left out because no split file lists them", unlisted)


def _stanford_splits(path: Path) -> dict[str, str]:
    split_of: dict[str, str] = {}
    for split, name in STANFORD_SPLITS.items():
        if (file := path.with_name(name)).exists():
            ids = read_json(file)
            if not isinstance(ids, list):
                raise ValueError(f"{file}: expected a list of image ids")
            # Later splits are the more held out, so an id that is listed twice ends in the right one.
            listed = {as_name(image_id, name): split for image_id in ids}
            if twice := listed.keys() & split_of.keys():
                logger.warning(
                    "%s: ids kept in %s alone, though an earlier split lists them: %d", file, split, len(twice)
                )
            split_of |= listed
    if not split_of and path.name in STANFORD_TEXT:
        # A split drawn here would train on the official test photos.
        raise FileNotFoundError(f"{path}: put the official {', '.join(STANFORD_SPLITS.values())} beside it")
    return split_of


def _is_image_info(content: dict[str, Any]) -> bool:
    images = content.get("images")
    first = images[0] if isinstance(images, list) and images else None
    return isinstance(first, dict) and "file_name" in first and "sentences" not in first


def _read_coco(path: Path, content: dict[str, Any]) -> Iterator[Record]:
    """Caption annotations, or an `image_info` file, which lists photos to describe."""
    images: dict[str, Record] = {}
    for where, image in _entries(content.get("images", []), f"{path}, image"):
        image_id, name = as_name(_field(image, "id", where), where), as_name(image.get("file_name"), where)
        record = Record(where, [], name or image_id, image_id, unannotated=True, own_id=_if_text(image["id"]))
        if (first := images.setdefault(image_id, record)).name != record.name:
            raise ValueError(f"{where}: the id {image_id!r} is another photo's ({first.where})")
    if not content.get("annotations"):
        yield from images.values()
        return
    for where, annotation in _entries(content["annotations"], f"{path}, annotation"):
        image_id = as_name(_field(annotation, "image_id", where), where)
        references = as_paragraphs(_field(annotation, "caption", where), where)
        name = images[image_id].name if image_id in images else image_id
        own_id = _if_text(annotation["image_id"])
        yield Record(where, references, name, image_id, name_is_id=name == image_id, own_id=own_id)


def _if_text(image_id: Any) -> str | None:
    return image_id if isinstance(image_id, str) else None


def _read_karpathy(path: Path, content: dict[str, Any]) -> Iterator[Record]:
    for where, image in _entries(content["images"], f"{path}, image"):
        references = []
        for place, sentence in _entries(_field(image, "sentences", where), f"{where}, sentence"):
            words = sentence["raw"] if "raw" in sentence else _field(sentence, "tokens", place)
            references += as_paragraphs(" ".join(as_paragraphs(words, place)), place)
        name = posixpath.join(as_name(image.get("filepath"), where), as_name(_field(image, "filename", where), where))
        # `imgid` only counts the rows; results name a photo by its `cocoid` or `id`.
        image_id = as_name(image.get("cocoid", image.get("id")), where)
        split = as_name(image.get("split"), where)
        if split and not split_named(split):
            raise ValueError(f"{where}: the split is {split!r:.60}, but should be train, restval, val or test")
        yield Record(where, references, name, image_id, split_named(split))


def _entries(rows: Any, kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if not isinstance(rows, list):
        raise ValueError(f"{kind}: expected a list, not {rows!r:.60}")
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, dict):
            raise ValueError(f"{kind} {number}: expected an object, not {row!r:.60}")
        yield f"{kind} {number}", row


def _field(row: dict[str, Any], key: str, where: str) -> Any:
    if key not in row:
        raise ValueError(f"{where}: {key!r} is missing; the keys are {', '.join(row):.200}")
    return row[key]
