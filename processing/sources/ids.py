"""The id rule: what a photo is called, in a dataset and in results."""

import re
from collections import Counter
from collections.abc import Callable

from .photo_names import stem
from .records import Record

COCO_STEM = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(0[0-9]{11})", re.IGNORECASE)
_INTEGER = re.compile("0|[1-9][0-9]*")  # `007` keeps its zeros
_NAMINGS: list[Callable[[Record], str]] = [
    lambda record: stem(record.name),
    lambda record: record.name,
    lambda record: record.url or "/".join((record.photo or record.name).split("/")[-2:]),
    lambda record: record.where,
]


def give_ids(records: list[Record], as_coco: bool = False) -> None:
    """A photo without an id of its own is called by its stem or, where stems collide, by more of its path.

    With `as_coco`, a file that is named as COCO's are is called by the number in its name.
    """
    for naming in [lambda record: coco_number(record.name)] * as_coco + _NAMINGS:
        unnamed = [record for record in records if not record.image_id]
        if not unnamed:
            return
        uses = Counter(record.image_id or naming(record) for record in records)
        for record in unnamed:
            if uses[name := naming(record)] == 1:
                record.image_id = name


def id_in_results(image_id: str) -> int | str:
    """pycocotools tells 7 from "7", and annotations mostly hold the first."""
    return int(image_id) if _INTEGER.fullmatch(image_id) else image_id


def name_in_results(record: Record) -> str:
    """Enough of the photo's path to find its row again, or nothing if only its id is known."""
    if record.name_is_id and not record.photo:
        return ""
    if "/" not in record.name and (record.photo or "").endswith(f"/{record.name}"):
        return "/".join(str(record.photo).split("/")[-2:])
    return record.name


def coco_number(name: str) -> str:
    """Or else the stem."""
    return str(int(match[1])) if (match := COCO_STEM.fullmatch(stem(name))) else stem(name)
