"""COCO's instance annotations, read as the kinds of object in each image."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from .object_words import kind_named

MAX_BYTES = 500_000_000


class AnnotatedImage(NamedTuple):
    file_name: str | None
    objects: list[str]  # each kind once, in alphabetical order


def read_instances(path: str | Path) -> dict[str, AnnotatedImage]:
    """Every image of a file such as `instances_val2017.json`, by its id as text. Some may hold no object."""
    if (size := Path(path).stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path}: {size:,} bytes of annotations are over the limit of {MAX_BYTES:,}")
    try:
        return _annotated_images(json.loads(Path(path).read_bytes()))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"{path}: not valid JSON ({error})") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _annotated_images(content: Any) -> dict[str, AnnotatedImage]:
    names = {key: str(row["name"]) for key, row in _by_id(content, "categories", "name").items()}
    images = _by_id(content, "images")
    objects: dict[str, set[str]] = {key: set() for key in images}
    for index, row in enumerate(_rows(content, "annotations", "image_id", "category_id")):
        image, category = _as_id(row["image_id"]), _as_id(row["category_id"])
        if image not in images:
            raise ValueError(f"annotations[{index}] is of image {image}, which `images` lacks")
        if category not in names:
            raise ValueError(f"annotations[{index}] is of category {category}, which `categories` lacks")
        objects[image].add(kind_named(names[category]))
    return {key: AnnotatedImage(row.get("file_name"), sorted(objects[key])) for key, row in images.items()}


def _as_id(value: Any) -> str:
    """pandas may have saved 7 as 7.0."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _by_id(content: Any, section: str, *fields: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for row in _rows(content, section, "id", *fields):
        if found.setdefault(_as_id(row["id"]), row) != row:
            raise ValueError(f"two {section} have the id {row['id']}")
    return found


def _rows(content: Any, section: str, *fields: str) -> list[dict[str, Any]]:
    rows = content.get(section) if isinstance(content, dict) else None
    if not isinstance(rows, list) or not rows:
        raise ValueError(f"it lists no `{section}`, as COCO's instance annotations (instances_*.json) do")
    for index, row in enumerate(rows):
        for field in fields:
            if not isinstance(row, dict) or row.get(field) is None:
                raise ValueError(f"{section}[{index}] has no `{field}`")
    return rows
