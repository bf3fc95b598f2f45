"""Loading paragraphs: beside `datasets`' own imagefolder loader, and as a table grows tenfold."""

import json
import logging
import tempfile
import tracemalloc
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from unittest import mock

import datasets
import timing
from timing import Row, best_time

from dhpv.processing.sources.paragraphs import load_paragraphs


def measure() -> Iterator[Row]:
    stanford = timing.DATA / "stanford"
    text = stanford / "paragraphs_v1.json"
    paragraphs = [row["paragraph"] for row in json.loads(text.read_bytes())]
    datasets.disable_progress_bars()
    logging.disable(logging.WARNING)  # every load would count the missing photos again
    try:
        seconds = best_time(lambda: load_paragraphs(stanford))
    finally:
        logging.disable(logging.NOTSET)
    yield Row("load the Stanford layout", seconds, floor_seconds=best_time(lambda: json.loads(text.read_bytes())))

    with tempfile.TemporaryDirectory() as scratch:
        small, large = (_imagefolder(Path(scratch, str(rows)), paragraphs, rows) for rows in (2_000, 20_000))
        seconds = best_time(lambda: load_paragraphs(small))
        peer = best_time(lambda: _load_with_datasets(small))
        yield Row("load an imagefolder of 2,000 rows", seconds, "datasets, uncached", peer)
        note = f"Python's peak grows from {_peak_megabytes(small):.0f} to {_peak_megabytes(large):.0f} MB"
        large_seconds = best_time(lambda: load_paragraphs(large))
        yield Row("load an imagefolder of 20,000 rows", large_seconds, "10 x 2,000 rows", 10 * seconds, note=note)


def _imagefolder(folder: Path, paragraphs: list[str], rows: int) -> Path:
    """Loading decodes no photo, so sparse files of a photo's size stand in for them."""
    folder.mkdir()
    with (folder / "metadata.jsonl").open("w") as metadata:
        for number, paragraph in enumerate(islice(cycle(paragraphs), rows)):
            with (folder / f"{number}.jpg").open("wb") as photo:
                photo.truncate(100_000 + 7 * number)
            print(json.dumps({"file_name": f"{number}.jpg", "text": paragraph}), file=metadata)
    return folder


def _load_with_datasets(folder: Path) -> None:
    # It would otherwise report each load to a download counter on the network.
    with tempfile.TemporaryDirectory() as cache, mock.patch("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False):
        datasets.load_dataset("imagefolder", data_dir=str(folder), cache_dir=cache)


def _peak_megabytes(folder: Path) -> float:
    tracemalloc.start()
    try:
        load_paragraphs(folder)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
