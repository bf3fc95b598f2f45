"""The features of bottom-up attention: its TSV files, and the folders of npz files that are made from them."""

import binascii
import logging
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dhpv.processing.sources.file_contents import read_lines
from dhpv.processing.sources.photo_names import PhotoFolder, stem

from .image_regions import (
    MAX_NUMBERS_AN_IMAGE,
    ImageRegions,
    as_floats,
    checked_regions,
    photo_size,
    too_large,
)

logger = logging.getLogger(__name__)

TSV_COLUMNS = ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"]
FEW_ROWS = 10  # how many of a TSV's may be damaged, beside one in a hundred
NPZ_KEYS = ("feat", "z")


def read_tsv(path: Path) -> Iterator[ImageRegions]:
    """Published files have a few damaged rows, which are left out. Many mean that the file is something else."""
    sound = 0
    damaged: list[str] = []
    # Base64 takes 16 characters for three float32 numbers.
    for number, line in enumerate(read_lines(path, limit=6 * MAX_NUMBERS_AN_IMAGE), start=1):
        cells = [cell.strip(' "') for cell in line.rstrip().split("\t")]
        if cells == [""] or [cell.lower() for cell in cells[:4]] == TSV_COLUMNS[:4]:
            continue
        try:
            regions = _read_tsv_row(cells, f"line {number} (image {cells[0][:40]!r})")
        except ValueError as error:
            damaged.append(str(error))
            if len(damaged) > FEW_ROWS + sound // 100:
                share = f"{len(damaged)} of its first {len(damaged) + sound:,} rows"
                raise ValueError(f"{path}: {share} are damaged, such as {damaged[0]}") from None
        else:
            sound += 1
            yield regions
    if damaged and not sound:
        raise ValueError(f"{path}, {damaged[0]}")
    if damaged:
        message = "%s: %d of %d rows are damaged and left out:\n  %s"
        logger.warning(message, path, len(damaged), len(damaged) + sound, "\n  ".join(damaged))


def _read_tsv_row(cells: list[str], where: str) -> ImageRegions:
    if len(cells) != len(TSV_COLUMNS):
        raise ValueError(f"{where}: expected {', '.join(TSV_COLUMNS)} between tabs, but found {len(cells)} cells")
    try:
        size, count = np.array([float(cells[1]), float(cells[2])]), int(cells[3])
        boxes, features = _decode(cells[4]), _decode(cells[5])
    except ValueError as error:
        raise ValueError(f"{where}: a number or the base64 text is damaged ({error!s:.80})") from None
    if count < 1 or len(boxes) != 4 * count or len(features) % count:
        raise ValueError(f"{where}: {len(boxes)} box and {len(features)} feature numbers do not fit {count} boxes")
    return checked_regions(stem(cells[0].strip()), features.reshape(count, -1), boxes.reshape(count, 4), size, where)


def _decode(cell: str) -> np.ndarray:
    # The original script writes b'...' when Python 3 runs it.
    return np.frombuffer(binascii.a2b_base64(cell.removeprefix("b'").removesuffix("'"), strict_mode=True), "<f4")


def read_npz_files(folder: Path, names: list[str]) -> Iterator[ImageRegions]:
    """`<name>_att/<id>.npz`, with boxes in pixels in `<name>_box/<id>.npy`."""
    folder = Path(os.path.normpath(folder.absolute()))
    box_folder = folder.parent / f"{folder.name.removesuffix('_att')}_box"
    photos = PhotoFolder(folder.parent)
    for name in names:
        image_id = stem(name[: -len(".npz")])
        box_file = box_folder / f"{name[: -len('.npz')]}.npy"
        boxes = size = None
        if box_file.exists():
            boxes = as_floats(_load_array(box_file), str(box_file))
            size = np.ones(2) if boxes.max(initial=0) <= 1 else photo_size(photos, image_id)
        features = _load_array(folder / name)
        if features.ndim == 3:  # a grid of features, as the same tools write for a ResNet
            features = features.reshape(features.shape[0] * features.shape[1], features.shape[2])
        yield checked_regions(image_id, features, boxes, size, str(folder / name))


def _load_array(path: Path) -> np.ndarray:
    """The array in an npy file, or the features in an npz file. Its size is checked before it is read."""
    try:
        if path.suffix == ".npy":
            array = np.lib.format.open_memmap(path, mode="r")
            if array.size <= MAX_NUMBERS_AN_IMAGE:
                return array
        else:
            with zipfile.ZipFile(path) as archive:
                member = next(name for key in NPZ_KEYS if (name := f"{key}.npy") in archive.namelist())
                if archive.getinfo(member).file_size <= 8 * MAX_NUMBERS_AN_IMAGE:
                    with archive.open(member) as file:
                        return np.lib.format.read_array(file, allow_pickle=False)
    except StopIteration:
        raise ValueError(f"{path}: it has no array named {' or '.join(map(repr, NPZ_KEYS))}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: not a readable array of numbers ({error!s:.100})") from None
    raise too_large(str(path))
