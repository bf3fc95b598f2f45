"""Photos and their paragraphs from any source, as one `DatasetDict`."""

import hashlib
import logging
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, TypeAlias

from .downloads import download_photos
from .ids import give_ids
from .joining import one_record_a_photo
from .layouts import read_source
from .options import SourceOptions
from .records import Record
from .splits import SPLITS, assign_splits, report_guesses, split_named

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

    Source: TypeAlias = str | os.PathLike[str] | Dataset | DatasetDict


logger = logging.getLogger(__name__)


def load_paragraphs(source: "Source", **options: Any) -> "DatasetDict":
    """Load photos and their paragraphs, reading the source afresh each time.

    Args:
        source: A folder, a zip archive, a CSV, TSV, Excel, JSON, JSON Lines or Parquet file, a saved or loaded
            `datasets` dataset, a dataset's name on the Hub, or "stanford" to download that dataset.
        image_column, text_column, id_column, split_column: The names of columns that are not the usual ones.
        image_root: The folder of photos. By default, the data file's folder and those below it.
        validation_share: How much of `train` becomes `validation` if the source has none (0.1; 0 draws none).
        seed: The seed of that draw.
        download_photos: Whether to fetch photos that have a URL (true), or the names of the splits to do it for.
            With `train` come the held-out splits, so that copies of their photos are found.
        guess_splits: Whether names of files, folders and sheets, and columns not called split, may give splits (true).
        bare_photos: Whether to keep photos that have no paragraph, with no references (false).
        unavailable_list: A file in which the first load notes the URLs that gave no photo. Later loads leave those
            out, so that they give the same rows even if a photo has appeared since.

    Returns:
        Those of the splits `train`, `validation` and `test` that have rows, with one row a photo: `image_id`
        (a string), `image` (None if the photo is missing) and `references` (a list of one or more paragraphs).
    """
    from datasets import DatasetDict

    return DatasetDict({name: _as_dataset(name, split) for name, split in read_paragraphs(source, **options).items()})


def read_paragraphs(source: "Source", needs_text: bool = True, **options: Any) -> dict[str, list[Record]]:
    """The rows of `load_paragraphs` as plain records, which spares text files the import of `datasets`."""
    settings = SourceOptions(**options)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the dataset"
    records = one_record_a_photo(read_source(source, settings), settings.bare_photos)
    if not records:
        raise ValueError(f"{name}: there are no paragraphs in it")
    if needs_text and any(record.unannotated for record in records):
        raise ValueError(f"{name}: there are no paragraphs in it, only photos for `dhpv describe --data`")
    give_ids(records)
    report_guesses(name, records)

    wanted = _splits_to_download(records, settings.download_photos)
    fetched = set(SPLITS) if "train" in wanted else wanted  # a held-out photo may lie at a second URL, in train
    if remote := [r for r in records if r.url and not r.photo and (r.split or "train") in fetched]:
        download_photos(remote, wanted, settings.unavailable_list)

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
