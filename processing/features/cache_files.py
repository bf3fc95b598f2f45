"""One image's regions as an Arrow file, a row for each region, that is written atomically and checked when read."""

import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from dhpv.processing.regions import Regions
from dhpv.processing.sources.atomic import atomic_file


def write_regions(path: Path, regions: Regions) -> None:
    """`datasets.Dataset.from_file` opens the result."""
    features, boxes = (tensor.numpy() for tensor in regions)
    columns = {
        name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        for name, values in {"features": features, "box": boxes}.items()
    }
    table = pa.table(columns, metadata={b"checksum": _checksum(features, boxes)})
    try:
        with (
            atomic_file(path, durable=False) as draft,
            draft.open("wb") as file,
            pa.ipc.new_stream(file, table.schema) as writer,
        ):
            writer.write_table(table)
    except OSError as error:
        raise OSError(
            f"{path}: cannot write to the feature cache: {error.strerror or error}; set HF_HOME, or HF_DATASETS_CACHE "
            "for this cache alone, to a folder that you can write to"
        ) from error


def read_regions(path: Path) -> Regions:
    """Exactly what `write_regions` stored, or an `OSError`."""
    try:
        table = pa.ipc.open_stream(path.read_bytes()).read_next_batch()
        features, boxes = (column.flatten().to_numpy().reshape(len(table), -1) for column in table.columns)
        if table.schema.metadata == {b"checksum": _checksum(features, boxes)}:
            return Regions(torch.tensor(features), torch.tensor(boxes))
    except (OSError, ValueError, StopIteration, pa.ArrowException):
        pass
    raise OSError(f"{path}: this feature cache file is missing or damaged; running the command again rebuilds it")


def is_intact(path: Path) -> bool:
    try:
        read_regions(path)
    except OSError:
        return False
    return True


def _checksum(features: np.ndarray, boxes: np.ndarray) -> bytes:
    return b"%08x" % zlib.crc32(boxes.tobytes(), zlib.crc32(features.tobytes()))
