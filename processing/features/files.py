"""Region features that other programs computed, read one image at a time: DenseCap's h5, bottom-up TSV and npz."""

import binascii
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import DecompressionBombError

from dhpv.processing.photos import open_photo
from dhpv.processing.photos_decoding import open_image
from dhpv.processing.sources.file_contents import read_lines
from dhpv.processing.sources.photo_names import PhotoFolder, is_hidden, stem

logger = logging.getLogger(__name__)

MAX_NUMBERS_AN_IMAGE = 8_000_000  # DenseCap writes 204,800, and so does bottom-up attention at most
DENSECAP_LONGEST_SIDE = 720
TSV_COLUMNS = ["image_id", "image_w", "image_h", "num_boxes", "boxes", "features"]
FEW_ROWS = 10  # how many of a TSV's may be damaged, beside one in a hundred
NPZ_KEYS = ("feat", "z")

_H5 = re.compile(r"\.(h5|hdf5)$", re.IGNORECASE)
_TSV = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)  # the official training file comes in parts .0, .1 and so on


class ImageRegions(NamedTuple):
    image_id: str
    features: np.ndarray  # (K, D) float32
    boxes: np.ndarray | None  # (K, 4) float32, xyxy in 0..1; None without boxes or without the image's size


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
        yield from _read_densecap(path)
    elif _TSV.search(path.name):
        yield from _read_tsv(path)
    elif path.suffix.lower() == ".npz":
        yield from _read_npz_files(path.parent, [path.name])


def _read_folder(folder: Path) -> Iterator[ImageRegions]:
    names = sorted(path.name for path in folder.iterdir() if not is_hidden(path.name))
    yield from _read_npz_files(folder, [name for name in names if name.lower().endswith(".npz")])
    for name in names:
        if name.endswith("_att") and (folder / name).is_dir():
            yield from _read_folder(folder / name)
        elif _H5.search(name) or _TSV.search(name):
            yield from _read_file(folder / name)


def _read_densecap(path: Path) -> Iterator[ImageRegions]:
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
            _check_size(features.shape[1] * features.shape[2], str(path))
            for row, name in enumerate(names):
                where = f"{path}, image {row + 1}"
                corners = size = None
                if boxes is not None and (size := _photo_size(photos, name)) is not None:
                    corners = _as_floats(boxes[row], where)
                    corners[:, 2:] += corners[:, :2]
                    size = size * DENSECAP_LONGEST_SIDE / size.max()
                yield _regions(stem(name), features[row], corners, size, where)
    except OSError as error:
        raise ValueError(f"{path}: not a readable HDF5 file ({' '.join(str(error).split())})") from None


def _read_tsv(path: Path) -> Iterator[ImageRegions]:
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
    return _regions(stem(cells[0].strip()), features.reshape(count, -1), boxes.reshape(count, 4), size, where)


def _decode(cell: str) -> np.ndarray:
    # The original script writes b'...' when Python 3 runs it.
    return np.frombuffer(binascii.a2b_base64(cell.removeprefix("b'").removesuffix("'"), strict_mode=True), "<f4")


def _read_npz_files(folder: Path, names: list[str]) -> Iterator[ImageRegions]:
    """`<name>_att/<id>.npz`, with boxes in pixels in `<name>_box/<id>.npy`."""
    folder = Path(os.path.normpath(folder.absolute()))
    box_folder = folder.parent / f"{folder.name.removesuffix('_att')}_box"
    photos = PhotoFolder(folder.parent)
    for name in names:
        image_id = stem(name[: -len(".npz")])
        box_file = box_folder / f"{name[: -len('.npz')]}.npy"
        boxes = size = None
        if box_file.exists():
            boxes = _as_floats(_load_array(box_file), str(box_file))
            size = np.ones(2) if boxes.max(initial=0) <= 1 else _photo_size(photos, image_id)
        features = _load_array(folder / name)
        if features.ndim == 3:  # a grid of features, as the same tools write for a ResNet
            features = features.reshape(features.shape[0] * features.shape[1], features.shape[2])
        yield _regions(image_id, features, boxes, size, str(folder / name))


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
    raise _too_large(str(path))


def _photo_size(photos: PhotoFolder, name: str) -> np.ndarray | None:
    """Width and height as stored, which is how the feature extractors saw them, if just one photo has this name."""
    for matches in (photos.find(name), photos.find(stem(name))):
        if len(matches) == 1:
            try:
                with open_photo(matches[0]) as file:
                    return np.array(open_image(file).size, dtype=float)
            except (OSError, ValueError, DecompressionBombError):
                return None
    return None


def _regions(
    image_id: str, features: np.ndarray, boxes: np.ndarray | None, size: np.ndarray | None, where: str
) -> ImageRegions:
    """Check one image's arrays, and scale its xyxy boxes by its width and height."""
    if not image_id:
        raise ValueError(f"{where}: the image has no id")
    if features.ndim != 2 or not features.size:
        raise ValueError(f"{where}: expected features with the shape (regions, features), not {features.shape}")
    _check_size(features.size, where)
    features = _as_floats(features, where)
    if boxes is not None and boxes.shape != (len(features), 4):
        raise ValueError(f"{where}: {len(features)} regions, but boxes with the shape {boxes.shape}")
    if boxes is None or size is None:
        return ImageRegions(image_id, features, None)
    if not (np.isfinite(size) & (size > 0)).all():
        raise ValueError(f"{where}: {size[0]:g} x {size[1]:g} is not an image's size")
    scaled = _as_floats(boxes, where) / np.tile(size, 2)
    # Detectors overshoot an edge a little. More means that the size is a reduced copy's, or another photo's.
    if scaled.max() > 1.25:
        return ImageRegions(image_id, features, None)
    return ImageRegions(image_id, features, scaled.clip(0, 1).astype(np.float32))


def _as_floats(array: np.ndarray, where: str) -> np.ndarray:
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{where}: expected numbers, not {array.dtype}")
    floats = np.array(array, dtype=np.float32)
    if not np.isfinite(floats).all():
        raise ValueError(f"{where}: some values are NaN or infinite")
    return floats


def _check_size(numbers: int, where: str) -> None:
    if numbers > MAX_NUMBERS_AN_IMAGE:
        raise _too_large(where)


def _too_large(where: str) -> ValueError:
    return ValueError(f"{where}: over the limit of {MAX_NUMBERS_AN_IMAGE:,} numbers an image")
