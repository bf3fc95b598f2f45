"""Excel workbooks, read as the text that their cells show."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .columns import MissingColumnError
from .headers import MAX_LINES_ABOVE_HEADER, find_header, trimmed
from .options import SourceOptions
from .records import Record
from .splits import guess_split, split_in_name

MAX_UNPACKED_BYTES = 500_000_000


def read_workbook(path: Path, options: SourceOptions) -> Iterator[Record]:
    """The one visible sheet that holds a table, or one sheet for each split."""
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions that it does not keep
            if (size := sum(member.file_size for member in zipfile.ZipFile(file).infolist())) > MAX_UNPACKED_BYTES:
                raise ValueError(f"{path}: it unpacks to {size:,} bytes, over the limit of {MAX_UNPACKED_BYTES:,}")
            workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            tables, errors = {}, []
            for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
                try:
                    tables[sheet.title] = list(_read_sheet(sheet, f"{path}, sheet {sheet.title!r}", options))
                except MissingColumnError as error:
                    errors.append(error)
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError) as error:  # SyntaxError: broken XML
        raise ValueError(f"{path}: not a readable workbook, or one with a password ({error})") from None
    if errors and not tables:
        raise errors[0]
    if len(tables) > 1 and not all(split_in_name(title, tables) for title in tables):
        raise ValueError(f"{path}: the sheets {', '.join(tables):.200} all hold paragraphs; hide all but one")
    for title, records in tables.items():
        split = split_in_name(title, tables) if options.guess_splits else None
        for record in records:
            guess_split(record, split, f"the sheet {title!r}")
            yield record


def _read_sheet(sheet: Any, name: str, options: SourceOptions) -> Iterator[Record]:
    sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    rows = (trimmed([_shown(cell) for cell in row]) for row in sheet.iter_rows())
    top = list(islice(rows, MAX_LINES_ABOVE_HEADER + 1))
    header = find_header([{"": cells} for cells in top], name, options)
    for number, cells in enumerate(chain(top[header.lines :], rows), start=header.lines + 1):
        if cells and cells != header.names:
            yield header.columns.record(cells + [""] * len(header.names), f"{name}, row {number}")


def _shown(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    if cell.value is None:
        return ""
    if type(cell.value) is int and cell.value >= 10**15:
        return f"{cell.value:E}"  # Excel keeps 15 digits, so a longer id is spoilt
    if type(cell.value) is int and set(cell.number_format) == {"0"}:
        return str(cell.value).zfill(len(cell.number_format))
    return unescape(str(cell.value))
