"""Tables of photos and text: CSV and TSV, JSON Lines, Parquet and `datasets`."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from string import whitespace
from typing import TYPE_CHECKING, Any

from .columns import Columns, MissingColumnError
from .file_contents import parse_json, read_lines
from .options import SourceOptions
from .records import Record

if TYPE_CHECKING:
    import datasets
    import pyarrow

SEPARATORS = ",;\t|"
MAX_LINES_ABOVE_HEADER = 100
BATCH_ROWS = 32  # few, because a row may hold a photo


def read_delimited(path: Path, options: SourceOptions) -> Iterator[Record]:
    """Every cell is read as text, so `007` and `NA` stay what they are."""
    separator, header_line, header, columns = _find_header(path, options)
    lines = islice(read_lines(path), header_line, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = header_line  # counts rows as a spreadsheet shows them, where a cell of several lines is one
    try:
        for number, row in enumerate(reader, start=header_line + 1):
            cells = _trimmed(row)
            if not cells or cells == header or (len(cells) == 1 and cells[0].startswith("#")):
                continue
            where = f"{path}, row {number}"
            if len(cells) > len(header) or len(row) <= columns.used[-1]:
                raise ValueError(
                    f"{where}: {len(row)} cells under a header of {len(header)}; "
                    f"text that holds {separator!r} or a line break must be in double quotes"
                )
            yield columns.record(row, where)
    except csv.Error as error:
        raise ValueError(f"{path}, row {number + 1}: a misplaced quote or an overlong cell ({error})") from None


def _find_header(path: Path, options: SourceOptions) -> tuple[str, int, list[str], Columns]:
    """The first line that names a photo and a text column under some separator. Lines above it are a title."""
    found = None
    rejected: list[tuple[int, MissingColumnError]] = []
    for number, line in enumerate(islice(read_lines(path), MAX_LINES_ABOVE_HEADER + 1), start=1):
        if not line.strip(SEPARATORS + whitespace):
            continue
        for separator in SEPARATORS:
            try:
                header = _trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
                found = separator, number, header, Columns(header, options, f"{path}, row {number}")
                break  # but look at the next line too: this one may be a title such as "Photos, captions"
            except MissingColumnError as error:
                rejected.append((len(header), error))
            except csv.Error:
                continue
        else:
            if found:
                break
    if found:
        return found
    if not rejected:
        raise ValueError(f"{path}: there is no header that names the columns")
    # The first line with several cells is the likeliest header.
    raise next((error for width, error in rejected if width > 1), rejected[0][1])


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_json_lines(path: Path, options: SourceOptions) -> Iterator[Record]:
    lines = ((f"{path}, line {number}", line) for number, line in enumerate(read_lines(path), start=1))
    return read_objects(((where, parse_json(line, where)) for where, line in lines if line.strip()), options)


def read_objects(objects: Iterable[tuple[str, Any]], options: SourceOptions) -> Iterator[Record]:
    """JSON objects, each after the place where it stands. Their keys may differ from one to the next."""
    keys, columns = None, None
    for where, row in objects:
        if not isinstance(row, dict):
            raise ValueError(f'{where}: expected an object such as {{"file_name": ..., "text": ...}}, not {row!r:.60}')
        if columns is None or list(row) != keys:
            keys = list(row)
            columns = Columns(keys, options, where)
        yield columns.record(list(row.values()), where)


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
