"""Region features that other programs computed, read one image at a time: DenseCap's h5, bottom-up TSV and npz."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from dhpv.processing.sources.photo_names import visible_entries

from .bottom_up import read_npz_files, read_tsv
from .densecap import read_densecap
from .image_regions import ImageRegions

logger = logging.getLogger(__name__)


_H5 = re.compile(r"\.(h5|hdf5)$", re.IGNORECASE)
_TSV = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)  # the official training file comes in parts .0, .1 and so on


def read_feature_files(path: str | os.PathLike[str]) -> Iterator[ImageRegions]:
    """Stream a feature file, a folder of npz files, or a folder that holds any of these. Nothing is unpickled."""
    path = Path(path).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    images = without_boxes = 0
    for regions in _read_folder(path) if path.is_dir() else _read_file(path):
        images += 1
        without_boxes += regions.boxes is None
        yield regions
    if not images:
        raise ValueError(f"{path}: no features here; expected DenseCap .h5, bottom-up .tsv or a folder of .npz files")
    if without_boxes:
        message = "%s: %d of %d images come without boxes, for want of a box file or of a photo to give their size"
        logger.warning(message, path, without_boxes, images)


def _read_file(path: Path) -> Iterator[ImageRegions]:
    if _H5.search(path.name):
        yield from read_densecap(path)
    elif _TSV.search(path.name):
        yield from read_tsv(path)
    elif path.suffix.lower() == ".npz":
        yield from read_npz_files(path.parent, [path.name])


def _read_folder(folder: Path) -> Iterator[ImageRegions]:
    names = [path.name for path in visible_entries(folder)]
    yield from read_npz_files(folder, [name for name in names if name.lower().endswith(".npz")])
    for name in names:
        if name.endswith("_att") and (folder / name).is_dir():
            yield from _read_folder(folder / name)
        elif _H5.search(name) or _TSV.search(name):
            yield from _read_file(folder / name)
