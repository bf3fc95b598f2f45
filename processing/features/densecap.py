"""DenseCap's h5 files, which the paper uses."""

import re
from collections.abc import Iterator
from pathlib import Path

from dhpv.processing.sources.file_contents import read_lines
from dhpv.processing.sources.photo_names import PhotoFolder, stem

from .image_regions import ImageRegions, as_floats, check_size, checked_regions, photo_size

DENSECAP_LONGEST_SIDE = 720


def read_densecap(path: Path) -> Iterator[ImageRegions]:
    """The file holds no ids: row i belongs to line i of the list of photos that DenseCap was given."""
    import h5py

    split = re.fullmatch(r"im2p_(.+)_output", path.stem)
    listing = path.with_name(f"imgs_{split[1]}_path.txt") if split else path.with_suffix(".txt")
    if not listing.exists():
        raise FileNotFoundError(f"{path}: it holds no ids, so it needs {listing.name} beside it, a photo's path a line")
    names = [line.strip().replace("\\", "/") for line in read_lines(listing) if line.strip()]
    photos = PhotoFolder(path.parent)
    try:
        with h5py.File(path, "r") as file:
            features, boxes = file.get("feats"), file.get("boxes")
            if not isinstance(features, h5py.Dataset) or features.ndim != 3:
                raise ValueError(f"{path}: expected /feats with the shape (images, regions, features)")
            if len(features) != len(names):
                raise ValueError(f"{path}: it has {len(features):,} images, but {listing.name} lists {len(names):,}")
            if boxes is not None and getattr(boxes, "shape", None) != (*features.shape[:2], 4):
                raise ValueError(f"{path}: expected /boxes with the shape {(*features.shape[:2], 4)}")
            check_size(features.shape[1] * features.shape[2], str(path))
            for row, name in enumerate(names):
                where = f"{path}, image {row + 1}"
                corners = size = None
                if boxes is not None and (size := photo_size(photos, name)) is not None:
                    corners = as_floats(boxes[row], where)
                    corners[:, 2:] += corners[:, :2]
                    size = size * DENSECAP_LONGEST_SIDE / size.max()
                yield checked_regions(stem(name), features[row], corners, size, where)
    except OSError as error:
        raise ValueError(f"{path}: not a readable HDF5 file ({' '.join(str(error).split())})") from None
