"""Split names, and the assignment of each photo to exactly one split."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

from .records import Record, report

T = TypeVar("T")

SPLITS = ("train", "validation", "test")  # from the least held out to the most
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "dev", "eval"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
MAX_VALIDATION_PHOTOS = 1000


def split_named(name: str) -> str | None:
    """The split that a user's word means, if any."""
    return SPLIT_NAMES.get(name.strip().casefold())


def split_in_name(name: str) -> str | None:
    """The split that a name such as `captions_val2014` or `train-00000-of-00002` mentions, if it mentions just one."""
    mentioned = {SPLIT_NAMES[word] for word in re.findall(r"[^\W\d_]+", name.casefold()) if word in SPLIT_NAMES}
    return mentioned.pop() if len(mentioned) == 1 else None


def pick_split(splits: Mapping[str, T], name: str) -> T:
    """The split that the user calls `name`, in any letter case; `val` means `validation`."""
    split = split_named(name) or name
    if split not in splits:
        hint = " (a data file whose name mentions a split is read as that split)" if len(splits) == 1 else ""
        raise ValueError(f"the data has no split {name!r}, only {', '.join(splits)}{hint}")
    return splits[split]


def most_held_out(splits: Iterable[str | None]) -> str:
    return max((split or "train" for split in splits), key=SPLITS.index)


def assign_splits(records: list[Record], validation_share: float, seed: int) -> dict[str, list[Record]]:
    """Sort records into splits that share no photo, drawing a validation split from `train` if there is none."""
    copies = _group_copies(records)
    leaks = []
    for group in copies:
        # Leaving a copy out, rather than moving it, keeps the test split as its authors published it.
        split = most_held_out(record.split for record in group)
        for record in group:
            if (record.split or "train") == split:
                record.split = split
            else:
                record.split = None
                leaks.append(record)
    report("photos left out because a held-out split has an identical file", leaks)
    left_out = {record.image_id for record in leaks}
    records = [record for record in records if record.image_id not in left_out]
    for record in records:
        record.split = record.split or "train"

    if validation_share and not any(record.split == "validation" for record in records):
        _draw_validation([record for record in records if record.split == "train"], copies, validation_share, seed)
    splits = {split: [record for record in records if record.split == split] for split in SPLITS}
    return {split: members for split, members in splits.items() if members}


def _draw_validation(train: list[Record], copies: list[list[Record]], share: float, seed: int) -> None:
    """Draw by a hash of the id, so that the rows' order, the format and missing photos change nothing."""
    candidates = [record for record in train if record.name]
    candidates.sort(key=lambda record: hashlib.sha256(f"{seed} {record.image_id}".encode()).digest())
    # CIDEr-D needs two photos to weigh words by, and training needs one.
    size = min(max(round(share * len(candidates)), 2), MAX_VALIDATION_PHOTOS, len(candidates) - 1)
    group_of = {record.image_id: group for group in copies for record in group}
    for drawn in candidates[:size]:
        for record in group_of.get(drawn.image_id, [drawn]):
            record.split = "validation"


def _group_copies(records: list[Record]) -> list[list[Record]]:
    """Groups of records whose photos are equal byte for byte. Few files need reading: most differ in size."""

    def start(path: str) -> int:
        with Path(path).open("rb") as file:
            return hash(file.read(8192))

    def digest(path: str) -> bytes:
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    groups = [[record for record in records if record.photo]]
    for trait in (os.path.getsize, start, digest):
        groups = [alike for group in groups for alike in _alike(group, trait)]
    return groups


def _alike(records: list[Record], trait: Callable[[str], Hashable]) -> list[list[Record]]:
    groups = defaultdict(list)
    for record in records:
        try:
            value = trait(str(record.photo))
        except OSError:  # an unreadable photo is reported by whatever needs to decode it
            continue
        if value:  # so is an empty one, which is a copy of nothing
            groups[value].append(record)
    return [group for group in groups.values() if len(group) > 1]
