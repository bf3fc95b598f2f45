"""Region features, computed once and kept in the `datasets` cache.

Each image has its own file, named by a digest of its content, in a folder named by a digest of the settings. So a
changed photo or setting finds nothing stale, an interrupted run loses one photo's work, and runs need no lock to share.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import datasets
from torch import Tensor
from tqdm import tqdm

from .features.cache_files import is_intact, read_regions, write_regions
from .features.imported import FeatureFiles, imported_regions
from .photos import PhotoError, open_photo, read_ahead
from .regions import Device, RegionEncoder, Regions, pad_regions

logger = logging.getLogger(__name__)

# Raise this when the same photo and settings would give other features, or the files change their layout.
CACHE_VERSION = 2


@dataclass(frozen=True)
class CachedRegions:
    """The regions of those rows of a dataset that have any, read from disk a batch at a time."""

    folder: Path
    rows: list[int]  # indices into the dataset
    digests: list[str]  # of each of those rows' content

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def feature_size(self) -> int:
        if not self.rows:
            raise ValueError("no row of the data has a photo or imported features")
        return self.batch([0])["region_features"].shape[-1]

    @property
    def fingerprint(self) -> str:
        """Changes with the content or order of the images, and with the settings."""
        return _digest_json([self.folder.name, self.rows, self.digests])

    def batch(self, positions: Iterable[int]) -> dict[str, Tensor]:
        """The model's inputs for `rows[position]` of each position, padded to the most regions among them."""
        return pad_regions([read_regions(_entry(self.folder, self.digests[position])) for position in positions])


def region_features(
    dataset: datasets.Dataset,
    encoder_or_feature_files: RegionEncoder | FeatureFiles,
    *,
    device: Device = None,
    rank: int = 0,
    world_size: int = 1,
    barrier: Callable[[], object] = lambda: None,
) -> CachedRegions:
    """The regions of `dataset`, from its `image` column or from feature files matched to its `image_id` column.

    Every process of a run calls this: each encodes its share of what the cache lacks, and all return the whole.
    Photos that cannot be read raise a `ValueError`, once all the others are in the cache.
    """
    if not isinstance(encoder_or_feature_files, RegionEncoder):
        return _import_feature_files(dataset, encoder_or_feature_files)
    encoder = encoder_or_feature_files
    folder = _cache_folder(encoder.settings)
    photos = DatasetPhotos(dataset)
    digests, failures = _digest_photos(photos)

    def encode(rows: list[int]) -> dict[int, PhotoError]:
        if not rows:  # a full cache needs no network
            return {}
        failed = {}
        results = zip(rows, encoder.encode_each((photos[row] for row in rows), device), strict=True)
        for row, regions in tqdm(results, "Encoding photos", len(rows), unit="photo", disable=True if rank else None):
            if isinstance(regions, PhotoError):
                failed[row] = regions
            else:
                write_regions(_entry(folder, digests[row]), regions)
        return failed

    def lacking(rows: list[int]) -> list[int]:
        return [row for row in rows if not is_intact(_entry(folder, digests[row]))]

    distinct = list({digest: row for row, digest in digests.items()}.values())
    if world_size > 1:
        encode(lacking(distinct[rank::world_size]))
        barrier()
    # After the shares, this is what failed, so that every process raises, and what lies on another machine's disk.
    failures |= encode(lacking(distinct))
    if failures:
        named = "; ".join(f"{photos.name(row)}: {failures[row].cause}" for row in sorted(failures)[:5])
        raise ValueError(named if len(failures) == 1 else f"{len(failures)} photos cannot be used, among them {named}")
    return CachedRegions(folder, list(digests), list(digests.values()))


def encode_through_cache(
    encoder: RegionEncoder, photos: Sequence[str], device: Device = None
) -> Iterator[Regions | PhotoError]:
    """`encoder.encode_each(photos)`, reusing what the cache holds and adding to it."""
    folder = _cache_folder(encoder.settings)
    digests = list(read_ahead(_digest_photo, photos))
    lacking = [isinstance(digest, str) and not is_intact(_entry(folder, digest)) for digest in digests]
    encoded = encoder.encode_each(compress(photos, lacking), device)
    for digest, is_new in zip(digests, lacking, strict=True):
        if isinstance(digest, PhotoError):
            yield digest
        elif not is_new:
            yield read_regions(_entry(folder, digest))
        else:
            if not isinstance(regions := next(encoded), PhotoError):
                write_regions(_entry(folder, digest), regions)
            yield regions


class DatasetPhotos:
    """A dataset's photos by row, left undecoded: `datasets`' own decoding knows none of our limits."""

    def __init__(self, dataset: datasets.Dataset) -> None:
        self._table = dataset.select_columns(["image_id", "image"]).with_format("arrow")
        present = (valid for batch in self._table.iter(64) for valid in batch["image"].is_valid().to_pylist())
        self.rows = [row for row, valid in enumerate(present) if valid]

    def __getitem__(self, row: int) -> str | bytes:
        image = self._table[row]["image"][0].as_py()
        return image["path"] if image["bytes"] is None else image["bytes"]

    def name(self, row: int) -> str:
        [record] = self._table[row].to_pylist()
        return record["image"]["path"] or f"image {record['image_id']}"


def _digest_photo(photo: str | bytes) -> str:
    with open_photo(photo) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _digest_photos(photos: DatasetPhotos) -> tuple[dict[int, str], dict[int, PhotoError]]:
    results = dict(zip(photos.rows, read_ahead(_digest_photo, (photos[row] for row in photos.rows)), strict=True))
    digests = {row: result for row, result in results.items() if isinstance(result, str)}
    return digests, {row: result for row, result in results.items() if isinstance(result, PhotoError)}


def _import_feature_files(dataset: datasets.Dataset, feature_files: FeatureFiles) -> CachedRegions:
    """The files are read through on every run, since only their content can say whether they have changed."""
    folder = _cache_folder("imported")
    image_ids = list(dataset["image_id"])
    wanted = set(image_ids)
    digests: dict[str, str] = {}
    for image_id, regions, digest in imported_regions(feature_files):
        if image_id in wanted:
            digests[image_id] = digest
            if not is_intact(_entry(folder, digest)):
                write_regions(_entry(folder, digest), regions)
    rows = [row for row, image_id in enumerate(image_ids) if image_id in digests]
    if len(rows) < len(image_ids):
        logger.warning(
            "%d of %d images have no features in %s", len(image_ids) - len(rows), len(image_ids), feature_files
        )
    return CachedRegions(folder, rows, [digests[image_ids[row]] for row in rows])


def _cache_folder(settings: object) -> Path:
    # Run folders record the last part in their data's fingerprint, so it must not change with the cache's version.
    return Path(datasets.config.HF_DATASETS_CACHE) / "dhpv_regions" / f"v{CACHE_VERSION}" / _digest_json([1, settings])


def _entry(folder: Path, digest: str) -> Path:
    return folder / digest[:2] / f"{digest}.arrow"


def _digest_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
