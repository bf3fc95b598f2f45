"""One image's regions as a feature file gives them, and the checks that all formats share."""

from typing import NamedTuple

import numpy as np
from PIL.Image import DecompressionBombError

from dhpv.processing.photos import open_photo
from dhpv.processing.photos_decoding import open_image
from dhpv.processing.sources.photo_names import PhotoFolder, stem

MAX_NUMBERS_AN_IMAGE = 8_000_000  # DenseCap writes 204,800, and so does bottom-up attention at most


class ImageRegions(NamedTuple):
    image_id: str
    features: np.ndarray  # (K, D) float32
    boxes: np.ndarray | None  # (K, 4) float32, xyxy in 0..1; None without boxes or without the image's size


def checked_regions(
    image_id: str, features: np.ndarray, boxes: np.ndarray | None, size: np.ndarray | None, where: str
) -> ImageRegions:
    """Check one image's arrays, and scale its xyxy boxes by its width and height."""
    if not image_id:
        raise ValueError(f"{where}: the image has no id")
    if features.ndim != 2 or not features.size:
        raise ValueError(f"{where}: expected features with the shape (regions, features), not {features.shape}")
    check_size(features.size, where)
    features = as_floats(features, where)
    if boxes is not None and boxes.shape != (len(features), 4):
        raise ValueError(f"{where}: {len(features)} regions, but boxes with the shape {boxes.shape}")
    if boxes is None or size is None:
        return ImageRegions(image_id, features, None)
    if not (np.isfinite(size) & (size > 0)).all():
        raise ValueError(f"{where}: {size[0]:g} x {size[1]:g} is not an image's size")
    scaled = as_floats(boxes, where) / np.tile(size, 2)
    # Detectors overshoot an edge a little. More means that the size is a reduced copy's, or another photo's.
    if scaled.max() > 1.25:
        return ImageRegions(image_id, features, None)
    return ImageRegions(image_id, features, scaled.clip(0, 1).astype(np.float32))


def photo_size(photos: PhotoFolder, name: str) -> np.ndarray | None:
    """Width and height as stored, which is how the feature extractors saw them, if just one photo has this name."""
    for matches in (photos.find(name), photos.find(stem(name))):
        if len(matches) == 1:
            try:
                with open_photo(matches[0]) as file:
                    return np.array(open_image(file).size, dtype=float)
            except (OSError, ValueError, DecompressionBombError):
                return None
    return None


def as_floats(array: np.ndarray, where: str) -> np.ndarray:
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{where}: expected numbers, not {array.dtype}")
    floats = np.array(array, dtype=np.float32)
    if not np.isfinite(floats).all():
        raise ValueError(f"{where}: some values are NaN or infinite")
    return floats


def check_size(numbers: int, where: str) -> None:
    if numbers > MAX_NUMBERS_AN_IMAGE:
        raise too_large(where)


def too_large(where: str) -> ValueError:
    return ValueError(f"{where}: over the limit of {MAX_NUMBERS_AN_IMAGE:,} numbers an image")
