"""When two rows are about one photo."""

from collections import defaultdict
from collections.abc import Iterable

from .ids import id_in_results
from .photo_names import PHOTO_ENDING, fold, stem
from .records import Record, report
from .splits import most_held_out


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
