"""Which photo of a dataset each result is about."""

from collections import defaultdict
from collections.abc import Mapping

from .ids import COCO_STEM, coco_number
from .photo_names import PHOTO_ENDING, PathIndex, stem
from .records import Record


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
            self._coco_numbers[coco_number(record.name)].append(record)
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
            found = self._coco_numbers.get(coco_number(name), [])
        elif not found and COCO_STEM.fullmatch(stem(name)):
            found = self.by_id(coco_number(name))
        # An id that was made from the name says nothing more, and may be another photo's.
        if len(found) == 1 or image_id is None or image_id in (stem(name), coco_number(name)):
            return found
        return with_id if len(with_id := self.by_id(image_id)) == 1 else found
