"""Photos and their paragraphs from any source, as one `DatasetDict`."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from .downloads import download_photos
from .layouts import read_source
from .options import SourceOptions
from .photo_names import stem
from .records import Record, report
from .splits import SPLITS, assign_splits, most_held_out, pick_split, split_named

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

    Source: TypeAlias = str | os.PathLike[str] | Dataset | DatasetDict

__all__ = ["load_paragraphs", "pick_split", "read_paragraphs"]

logger = logging.getLogger(__name__)


def load_paragraphs(source: "Source", **options: Any) -> "DatasetDict":
    """Load photos and their paragraphs, reading the source afresh each time.

    Args:
        source: A folder, a zip archive, a CSV, TSV, JSON, JSON Lines or Parquet file, a saved or loaded `datasets`
            dataset, a dataset's name on the Hub, or "stanford" to download that dataset.
        image_column, text_column, id_column, split_column: The names of columns that are not the usual ones.
        image_root: The folder of photos. By default, the data file's folder and those below it.
        validation_share: How much of `train` becomes `validation` if the source has none (0.1; 0 draws none).
        seed: The seed of that draw.
        download_photos: Whether to fetch photos that have a URL (true), or the names of the splits to do it for.

    Returns:
        Those of the splits `train`, `validation` and `test` that have rows, with one row a photo: `image_id`
        (a string), `image` (None if the photo is missing) and `references` (a list of one or more paragraphs).
    """
    from datasets import DatasetDict

    return DatasetDict({name: _as_dataset(name, split) for name, split in read_paragraphs(source, **options).items()})


def read_paragraphs(source: "Source", **options: Any) -> dict[str, list[Record]]:
    """The rows of `load_paragraphs` as plain records, which spares text files the import of `datasets`."""
    settings = SourceOptions(**options)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the dataset"
    records = _one_record_a_photo(read_source(source, settings))
    if not records:
        raise ValueError(f"{name}: there are no paragraphs in it")
    _give_ids(records)

    wanted = _splits_to_download(records, settings.download_photos)
    if remote := [r for r in records if r.url and not r.photo and (r.split or "train") in wanted]:
        download_photos(remote)

    splits = assign_splits(records, settings.validation_share, settings.seed)
    _report_missing_photos(name, splits, logging.WARNING if settings.download_photos is True else logging.INFO)
    return splits


def _splits_to_download(records: list[Record], choice: bool | Collection[str]) -> set[str]:
    if isinstance(choice, bool):
        return set(SPLITS) if choice else set()
    wanted = {split_named(name) or name for name in ([choice] if isinstance(choice, str) else choice)}
    if "validation" in wanted and not any(record.split == "validation" for record in records):
        wanted.add("train")  # from which it is yet to be drawn
    return wanted


def _one_record_a_photo(rows: Iterable[Record]) -> list[Record]:
    photos: dict[object, Record] = {}
    empty, nameless, in_two_splits = [], [], {}
    for row in rows:
        if not row.references:
            empty += [row] if row.name else []
            continue
        if not row.name:
            nameless.append(row)
            row.image_id = f"text-only-{len(nameless)}"
        key = row.image_id or (row.photo or row.url or row.name, stem(row.name))
        first = photos.setdefault(key, row)
        if first is row:
            continue
        if first.photo and row.photo and first.photo != row.photo:
            raise ValueError(f"{row.where}: the id {row.image_id!r} is another photo's ({first.where})")
        first.photo = first.photo or row.photo
        if not row.first_only:
            first.references += row.references
        if first.split and row.split and first.split != row.split:
            in_two_splits[key] = row
        first.split = most_held_out([first.split, row.split]) if row.split else first.split
    report("rows left out because they have no paragraph", empty)
    report("rows kept as text only because they name no photo", nameless)
    report("photos listed in two splits and kept in the more held-out one", list(in_two_splits.values()))
    return list(photos.values())


def _give_ids(records: list[Record]) -> None:
    """A photo without an id of its own is called by its stem or, where stems collide, by more of its path."""
    for naming in (
        lambda record: stem(record.name),
        lambda record: record.name,
        lambda record: record.url or "/".join((record.photo or record.name).split("/")[-2:]),
        lambda record: record.where,
    ):
        unnamed = [record for record in records if not record.image_id]
        if not unnamed:
            return
        uses = Counter(record.image_id or naming(record) for record in records)
        for record in unnamed:
            if uses[name := naming(record)] == 1:
                record.image_id = name


def _report_missing_photos(name: str, splits: dict[str, list[Record]], level: int) -> None:
    missing = {split: [record for record in records if not record.photo] for split, records in splits.items()}
    counts = [f"{len(missing[split]):,} of {len(splits[split]):,} in {split}" for split in splits if missing[split]]
    if counts:
        first = next(record for records in missing.values() for record in records)
        example = first.name or first.where
        logger.log(level, "%s: rows without a photo: %s (first: %s)", name, ", ".join(counts), example)


def _as_dataset(split: str, records: list[Record]) -> "Dataset":
    import pyarrow
    from datasets import Dataset, DatasetInfo, Features, Image, List, NamedSplit, Value

    features = Features(image_id=Value("string"), image=Image(), references=List(Value("string")))
    batches, fingerprint = [], hashlib.sha256()
    # In pieces and with a fingerprint of our own: otherwise `datasets` holds several copies of all the text at once.
    for start in range(0, len(records), 1000):
        rows = [
            {"image_id": r.image_id, "image": {"path": r.photo} if r.photo else None, "references": r.references}
            for r in records[start : start + 1000]
        ]
        batches.append(pyarrow.RecordBatch.from_pylist(rows, features.arrow_schema))
        fingerprint.update(batches[-1].serialize())
    table = pyarrow.Table.from_batches(batches)
    return Dataset(table, DatasetInfo(features=features), NamedSplit(split), fingerprint=fingerprint.hexdigest()[:16])
