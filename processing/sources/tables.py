"""Tables of photos and text: JSON Lines, Parquet and `datasets`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .columns import Columns
from .file_contents import parse_json_lines
from .options import SourceOptions
from .records import Record

if TYPE_CHECKING:
    import datasets
    import pyarrow

BATCH_ROWS = 32  # few, because a row may hold a photo


def read_json_lines(path: Path, options: SourceOptions) -> Iterator[Record]:
    return read_objects(parse_json_lines(path), options)


def read_objects(objects: Iterable[tuple[str, Any]], options: SourceOptions) -> Iterator[Record]:
    """JSON objects, each after the place where it stands. Their keys may differ from one to the next."""
    columns_of: dict[tuple[str, ...], Columns] = {}
    for where, row in objects:
        if not isinstance(row, dict):
            raise ValueError(f'{where}: expected an object such as {{"file_name": ..., "text": ...}}, not {row!r:.60}')
        if (keys := tuple(row)) not in columns_of:
            columns_of[keys] = Columns(keys, options, where)
        yield columns_of[keys].record(list(row.values()), where)


def read_parquet(path: Path, options: SourceOptions) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        # Without these settings a whole row group of photos is held in memory.
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield from _read_batches(file.schema_arrow, file.iter_batches(BATCH_ROWS), str(path), options)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path}: not a readable Parquet file ({str(error).splitlines()[0]})") from None


def read_dataset(dataset: "datasets.Dataset", name: str, options: SourceOptions) -> Iterator[Record]:
    return _read_batches(dataset.data.schema, dataset.with_format("arrow").iter(BATCH_ROWS), name, options)


def _read_batches(
    schema: "pyarrow.Schema", batches: Iterable[Any], name: str, options: SourceOptions
) -> Iterator[Record]:
    embedded = [field.name for field in schema if _holds_photos(field.type)]
    columns = Columns(schema.names, options, name, embedded)
    labels = _class_labels(schema)
    number = 0
    for batch in batches:
        values = {index: batch.column(index).to_pylist() for index in columns.used}
        for index in labels.keys() & values.keys():
            values[index] = [labels[index].get(label) for label in values[index]]
        for row in zip(*values.values(), strict=True):
            number += 1
            yield columns.record(dict(zip(values, row, strict=True)), f"{name}, row {number}")


def _holds_photos(kind: "pyarrow.DataType") -> bool:
    from pyarrow import types

    return types.is_binary(kind) or types.is_large_binary(kind) or (types.is_struct(kind) and "bytes" in kind.names)


def _class_labels(schema: "pyarrow.Schema") -> dict[int, dict[int, str]]:
    """The words behind each column that `datasets` stores as numbers, as it often does the split."""
    from datasets import ClassLabel, Features

    features = Features.from_arrow_schema(schema).values()
    return {i: dict(enumerate(feature.names)) for i, feature in enumerate(features) if isinstance(feature, ClassLabel)}
