"""Checks on what users hand to the metrics, so that no mistake ends as a plausible number."""

from collections.abc import Iterable, Mapping, Sequence, Set
from os import PathLike
from pathlib import Path
from typing import TypeAlias

from PIL import Image

from .object_words import kind_named

METRICS = ("cider", "bleu", "rouge_l", "meteor")
DEFAULT_METRICS = ("cider", "bleu", "rouge_l")
MAX_TEXT_CHARACTERS = 100_000

Photo: TypeAlias = str | PathLike | bytes | Image.Image


def metric_names(names: str | Iterable[str], known: Sequence[str] = METRICS) -> list[str]:
    """The metrics named in a list or between commas, once each and in the usual order."""
    names = names.split(",") if isinstance(names, str) else names
    wanted = {name.strip().lower().replace("-", "_") for name in names} - {""}
    if not wanted:
        raise ValueError(f"no metric was named: choose from {', '.join(known)}")
    if unknown := sorted(wanted.difference(known)):
        raise ValueError(f"unknown metric {unknown[0]!r}: choose from {', '.join(known)}")
    return [name for name in known if name in wanted]


def text_list(texts: Iterable[str], name: str, may_be_empty: bool = False) -> list[str]:
    checked = _as_list(texts, name, may_be_empty)
    for index, text in enumerate(checked):
        if not isinstance(text, str):
            raise ValueError(f"{name}[{index}] must be a string, not {type(text).__name__}")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise ValueError(f"{name}[{index}] has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
    return checked


def reference_lists(images: Iterable[str | Iterable[str]], name: str, may_be_empty: bool = False) -> list[list[str]]:
    """A list of texts for each image, where a bare text stands for a list of one."""
    return [
        text_list([texts] if isinstance(texts, str) else texts, f"{name}[{index}]", may_be_empty)
        for index, texts in enumerate(_as_list(images, name))
    ]


def paired(predictions: Iterable[str], references: Iterable[str | Iterable[str]]) -> tuple[list[str], list[list[str]]]:
    """One prediction and at least one reference for each of one or more images."""
    texts, images = text_list(predictions, "predictions"), reference_lists(references, "references")
    _check_count(texts, images, "references")
    return texts, images


def with_objects(
    predictions: Iterable[str], objects: Iterable[Iterable[str]], references: Iterable[str | Iterable[str]] | None
) -> tuple[list[str], list[list[str]], list[list[str]]]:
    """For each of one or more images, one prediction, and any number of COCO's kinds and of references."""
    texts = text_list(predictions, "predictions")
    ordered = [list(names) if isinstance(names, Set) else names for names in _as_list(objects, "objects")]
    kinds = [list(map(kind_named, names)) for names in reference_lists(ordered, "objects", may_be_empty=True)]
    captions = reference_lists([[]] * len(texts) if references is None else references, "references", may_be_empty=True)
    _check_count(texts, kinds, "objects")
    _check_count(texts, captions, "references")
    return texts, kinds, captions


def with_photos(predictions: Iterable[str], photos: Iterable[Photo]) -> tuple[list[str], list[Photo]]:
    """One prediction and one photo for each of one or more images."""
    texts, images = text_list(predictions, "predictions"), _as_list(photos, "photos")
    _check_count(texts, images, "photos")
    for index, photo in enumerate(images):
        if not isinstance(photo, Photo):
            raise ValueError(f"photos[{index}] must be a PIL image, a path or bytes, not {type(photo).__name__}")
        if isinstance(photo, str | PathLike) and not Path(photo).is_file():
            raise ValueError(f"photos[{index}]: there is no file {photo}")
    return texts, images


def _check_count(predictions: list[str], images: list, name: str) -> None:
    if len(predictions) != len(images):
        raise ValueError(f"there are {len(predictions)} predictions, but {name} for {len(images)} images")


def _as_list(items: Iterable, name: str, may_be_empty: bool = False) -> list:
    # A string would be read letter by letter, a dict by its keys, and a set in any order.
    if type(items) is not list and (isinstance(items, (str, bytes, Mapping, Set)) or not isinstance(items, Iterable)):
        raise ValueError(f"{name} must be a list, not {type(items).__name__}")
    if not (listed := list(items)) and not may_be_empty:
        raise ValueError(f"{name} is empty")
    return listed
