"""Split names, and the assignment of each photo to exactly one split."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeVar

from .copies import group_copies
from .records import Record, report

logger = logging.getLogger(__name__)

T = TypeVar("T")

SPLITS = ("train", "validation", "test")  # from the least held out to the most
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["validation", "val", "valid", "dev", "eval"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
MAX_VALIDATION_PHOTOS = 1000
# What may stand beside a split's name without making it an ordinary word, as it is in "Val Gardena" or "test drive".
_DATA_WORDS = re.compile(
    "(annotation|caption|paragraph|para|reference|label|text|image|img|photo|set|split|dataset|part|shard)s?"
    "|data|metadata|info|of|v|coco|karpathy"
)


def split_named(name: str) -> str | None:
    """The split that a user's word means, if any."""
    return SPLIT_NAMES.get(name.strip().casefold())


def split_mentioned(name: str) -> str | None:
    """The split among a name's words, if there is just one."""
    mentioned = {SPLIT_NAMES[word] for word in _words(name) if word in SPLIT_NAMES}
    return mentioned.pop() if len(mentioned) == 1 else None


def split_in_name(name: str, neighbours: Iterable[str] = ()) -> str | None:
    """The split that a name stands for.

    Either it says little else, as `captions_val2014`, or a neighbour bears it out: `my_val` beside `my_train`, or
    `val_unseen` beside `train`.
    """
    split, rest = split_mentioned(name), other_words(name)
    if not split or all(map(_DATA_WORDS.fullmatch, rest)):
        return split
    others = (other for other in neighbours if split_mentioned(other) not in (None, split))
    borne_out = any(other_words(other) == rest or (" " not in name and split_in_name(other)) for other in others)
    return split if borne_out else None


def other_words(name: str) -> tuple[str, ...]:
    return tuple(word for word in _words(name) if word not in SPLIT_NAMES)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.casefold().replace("test-dev", "test"))  # a part of COCO's test split


def guess_split(record: Record, split: str | None, evidence: str) -> None:
    """Unless the record has a split already."""
    if split and not record.split:
        record.split, record.split_evidence = split, evidence


def report_guesses(name: str, records: list[Record]) -> None:
    counts = Counter((record.split, record.split_evidence) for record in records if record.split_evidence)
    if any(split != "train" for split, _ in counts):  # which the rows would be anyway
        guesses = ", ".join(f"{count:,} in {split} from {evidence}" for (split, evidence), count in counts.items())
        logger.warning("%s: guessed splits: %.400s (--no_guess_splits turns this off)", name, guesses)


def pick_split(splits: Mapping[str, T], name: str) -> T:
    """The split that the user calls `name`, in any letter case; `val` means `validation`."""
    split = split_named(name) or name
    if split not in splits:
        hint = (
            " (a data file that is named after a split is read as that split, unless you pass --no_guess_splits)"
            if len(splits) == 1
            else ""
        )
        raise ValueError(f"the data has no split {name!r}, only {', '.join(splits)}{hint}")
    return splits[split]


def most_held_out(splits: Iterable[str | None]) -> str:
    return max((split or "train" for split in splits), key=SPLITS.index)


def assign_splits(records: list[Record], validation_share: float, seed: int) -> dict[str, list[Record]]:
    """Sort records into splits that share no photo, drawing a validation split from `train` if there is none."""
    copies = group_copies(records)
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
    report("photos left out because a held-out split has a copy", leaks)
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
