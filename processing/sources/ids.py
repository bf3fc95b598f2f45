"""The id rule: what a photo is called, when two rows are about one photo, and which photo a result is about."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from .photo_names import PHOTO_ENDING, PathIndex, fold, stem
from .records import Record, report
from .splits import most_held_out

_COCO_STEM = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(0[0-9]{11})", re.IGNORECASE)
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
    for naming in [lambda record: _coco_number(record.name)] * as_coco + _NAMINGS:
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


def _coco_number(name: str) -> str:
    """Or else the stem."""
    return str(int(match[1])) if (match := _COCO_STEM.fullmatch(stem(name))) else stem(name)


def one_record_a_photo(rows: Iterable[Record], bare_photos: bool = False) -> list[Record]:
    """Join the rows about each photo. An id may stand for two photos only in different splits, which count anew."""
    photos: list[Record] = []
    by_key: dict[object, list[Record]] = defaultdict(list)
    empty, nameless, in_two_splits = [], [], {}
    for row in rows:
        if not (row.references or row.unannotated or (bare_photos and row.name)):
            empty += [row] if row.name else []
            continue
        if not row.name:
            nameless.append(row)
            row.image_id = f"text-only-{len(nameless)}"
        key = row.image_id or (row.photo or row.url or row.name, stem(row.name))
        first = _earlier_row(by_key[key], row)
        if first is None:
            by_key[key].append(row)
            photos.append(row)
            continue
        if first.name_is_id and not row.name_is_id:
            first.name, first.url, first.photo, first.name_is_id = row.name, row.url, row.photo, False
        elif not row.name_is_id:
            first.photo = first.photo or row.photo
        if not row.first_only:
            first.references += row.references
        if first.split and row.split and first.split != row.split:
            in_two_splits[key] = row
        first.split = most_held_out([first.split, row.split]) if row.split else first.split
    _refuse_borrowed_photos(photos)
    _refuse_counting_anew(list(in_two_splits.values()))
    renamed = [record for records in by_key.values() if len(records) > 1 for record in records]
    for record in renamed:
        record.own_id = id_in_results(record.image_id) if record.own_id is None else record.own_id
        record.image_id = f"{record.split or 'train'}/{record.image_id}"
    report("rows left out because they have no paragraph", empty)
    report("rows kept as text only because they name no photo", nameless)
    report("photos listed in two splits and kept in the more held-out one", list(in_two_splits.values()))
    report("photos whose id is also used in another split, and now begins with the split's name", renamed)
    return photos


def _earlier_row(with_its_key: list[Record], row: Record) -> Record | None:
    for earlier in with_its_key:
        if not row.image_id or _same_photo(earlier, row):
            return earlier
    for earlier in with_its_key:
        if (earlier.split or "train") == (row.split or "train"):
            raise ValueError(f"{row.where}: the id {row.image_id!r} is another photo's ({earlier.where})")
    return None


def _same_photo(first: Record, second: Record) -> bool:
    """Of two rows with one id. A row that names no file agrees with any."""
    if first.name_is_id != second.name_is_id:
        return True
    if first.photo and second.photo:
        return first.photo == second.photo
    if first.url and second.url:
        return first.url == second.url
    if first.name == second.name:
        return True
    names = [f"/{fold(record.name)}" for record in (first, second)]
    if not all(map(PHOTO_ENDING.search, names)):
        names = [PHOTO_ENDING.sub("", name) for name in names]
    return max(names, key=len).endswith(min(reversed(names), key=len))


def _refuse_borrowed_photos(records: list[Record]) -> None:
    """The id 2, without a file name, must not get the `2.jpg` that another id names."""
    named = {stem(record.name): record for record in records if record.image_id and not record.name_is_id}
    for record in records:
        if record.name_is_id and (owner := named.get(record.image_id)) and owner.image_id != record.image_id:
            raise ValueError(
                f"{record.where}: the id {record.image_id!r} has no file name, and {owner.name} belongs to the id "
                f"{owner.image_id!r} ({owner.where})"
            )


def _refuse_counting_anew(in_two_splits: list[Record]) -> None:
    """Without the photos, only the numbers show that two splits' 1, 2, 3 are not the same three photos."""
    numbers = {stem(row.name).lstrip("0") for row in in_two_splits if not row.photo and not row.url} - {""}
    if len(numbers) > 1 and numbers == set(map(str, range(1, len(numbers) + 1))):
        raise ValueError(
            f"{in_two_splits[0].where}: two splits both count from 1 to {len(numbers):,}, and no photos show whether "
            "these are the same ones; give each photo its own id, name one split's file, or add --image_root"
        )


def match_results(
    file_names: Mapping[str, str], records: list[Record], where: str, by: str | None = None
) -> dict[str, str]:
    """The record's id for each id of a results file, given each result's file name or an empty string.

    A file name decides. Bare ids are read as the records' ids or as file names, but all in one way, since a mixture
    could mislead. `by` allows only "id" or "name".
    """
    lookup = _Lookup(records)
    readings = {
        "id": {key: lookup.by_id(key) for key in file_names},
        "name": {key: lookup.by_name(name or key, key if name else None) for key, name in file_names.items()},
    }
    by = by or ("name" if all(file_names.values()) else None)
    possible = [readings[by]] if by else list(readings.values())
    whole = [
        {key: found[0].image_id for key, found in reading.items()}
        for reading in possible
        if all(len(found) == 1 for found in reading.values())
    ]
    if not whole:
        raise ValueError(f"{where}: {_mismatch(possible, file_names, records[0])}")
    if disputed := [key for key in file_names if whole[0][key] != whole[-1][key]]:
        key = disputed[0]
        raise ValueError(
            f"{where}: its ids are ambiguous: {key!r} is the id of {readings['id'][key][0].name} and the name of "
            f"{readings['name'][key][0].name}; choose with --match id or --match name"
        )
    claimed: dict[str, str] = {}
    for key, image_id in whole[0].items():
        if (other := claimed.setdefault(image_id, key)) != key:
            raise ValueError(f"{where}: both {other!r} and {key!r} fit the references' image {image_id!r}")
    return whole[0]


def _mismatch(readings: list[dict[str, list[Record]]], file_names: Mapping[str, str], example: Record) -> str:
    nearest = min(readings, key=lambda reading: sum(not found for found in reading.values()))
    if unknown := [key for key, found in nearest.items() if not found]:
        photo = f" ({name})" if (name := file_names[unknown[0]]) else ""
        return (
            f"unknown image id {unknown[0]!r}{photo}; the references lack {len(unknown):,} of its {len(nearest):,} "
            f"images, and theirs look like {example.image_id!r} ({example.name})"
        )
    key, (first, second, *_) = next(item for item in nearest.items() if len(item[1]) > 1)
    return f"the id {key!r} is ambiguous: it fits {first.name} ({first.where}) and {second.name} ({second.where})"


class _Lookup:
    def __init__(self, records: list[Record]) -> None:
        self._ids: dict[str, list[Record]] = defaultdict(list)
        self._coco_numbers: dict[str, list[Record]] = defaultdict(list)
        self._paths: PathIndex[Record] = PathIndex()
        for record in records:
            for image_id in {record.image_id, str(record.image_id if record.own_id is None else record.own_id)}:
                self._ids[image_id].append(record)
            self._coco_numbers[_coco_number(record.name)].append(record)
            is_its_file = record.photo and record.photo.endswith(f"/{record.name}")  # a cached copy has another name
            self._paths.add(str(record.photo) if is_its_file else record.name, record)

    def by_id(self, image_id: str) -> list[Record]:
        return self._ids.get(image_id, [])

    def by_name(self, name: str, image_id: str | None) -> list[Record]:
        """The records that share the longest end of their path with it."""
        parts = name.replace("\\", "/").split("/")
        ends = ["/".join(parts[start:]) for start in range(len(parts))]
        tries = (self._paths.ending_in(form) for end in ends for form in (end, PHOTO_ENDING.sub("", end)))
        found = next(filter(None, tries), [])
        if not found and image_id is not None:
            found = self._coco_numbers.get(_coco_number(name), [])
        elif not found and _COCO_STEM.fullmatch(stem(name)):
            found = self.by_id(_coco_number(name))
        # An id that was made from the name says nothing more, and may be another photo's.
        if len(found) == 1 or image_id is None or image_id in (stem(name), _coco_number(name)):
            return found
        return with_id if len(with_id := self.by_id(image_id)) == 1 else found
