"""Regions from feature files, in the form that the encoder gives them."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from dhpv.processing.regions import Regions

from .files import read_feature_files

FeatureFiles = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def imported_regions(feature_files: FeatureFiles) -> Iterator[tuple[str, Regions, str]]:
    """Each image's id, regions and a digest of them, streamed. A region without a box gets the whole photo's."""
    feature_size = None
    digests: dict[str, str] = {}
    for path in [feature_files] if isinstance(feature_files, str | os.PathLike) else feature_files:
        for image_id, features, boxes in read_feature_files(Path(path)):
            count, size = features.shape
            if size != (feature_size := feature_size or size):
                raise ValueError(f"{path}: image {image_id} has {size} numbers a region, but others {feature_size}")
            regions = Regions(
                torch.tensor(features).half(),
                torch.tensor([[0, 0, 1, 1]] * count if boxes is None else boxes, dtype=torch.float32),
            )
            if not count or not regions.region_features.isfinite().all():
                raise ValueError(f"{path}: image {image_id} has no regions, or values that float16 cannot hold")
            content = b"".join([b"%d:" % count, *(tensor.numpy().tobytes() for tensor in regions)])
            digest = hashlib.sha256(content).hexdigest()[:32]
            if image_id not in digests:
                digests[image_id] = digest
                yield image_id, regions, digest
            elif digests[image_id] != digest:
                raise ValueError(f"{path}: image {image_id} occurs twice, with different features")
