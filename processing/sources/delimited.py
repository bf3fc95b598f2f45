"""CSV, TSV and Flickr's token files. Every cell is read as text, so `007` and `NA` stay what they are."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal

from .file_contents import read_lines
from .headers import MAX_LINES_ABOVE_HEADER, Header, Line, find_header, names_a_photo, trimmed
from .options import SourceOptions
from .records import Record
from .splits import guess_split

SEPARATORS = ",;|\t"
FLICKR_LISTS = {"train": "trainImages", "validation": "devImages", "test": "testImages"}


class StrayQuoteError(ValueError):
    """The file's quotes do not enclose cells."""


def read_delimited(path: Path, options: SourceOptions) -> Iterator[Record]:
    lines = list(islice(read_lines(path), MAX_LINES_ABOVE_HEADER + 1))
    header = find_header(list(map(_cells_by_separator, lines)), str(path), options)
    # Spreadsheets quote the cells of a TSV file, and most programs do not: there, a quote is part of the text.
    may_be_plain = header.separator == "\t" and not (header.lines and lines[header.lines - 1].startswith('"'))
    quoted = not may_be_plain or _quotes_enclose_cells(path, header)
    split_of = _flickr_splits(path) if ".token" in path.name and options.guess_splits else {}
    for where, row in _rows(path, header, quoted):
        cells = trimmed(row)
        if not cells or cells == header.names or (len(cells) == 1 and cells[0].startswith("#")):
            continue
        if len(cells) > len(header.names) or len(row) <= header.columns.used[-1]:
            advice = f"text that holds {header.separator!r} or a line break must be in double quotes"
            raise ValueError(
                f"{where}: {len(row)} cells under a header of {len(header.names)}; "
                f"{advice}{'' if quoted else ', and a stray quote in this file spoils that'}"
            )
        record = header.columns.record(row, where)
        guess_split(record, split_of.get(record.name), "Flickr's lists")
        yield record


def _cells_by_separator(line: str) -> Line:
    cells = {}
    for separator in SEPARATORS:
        with suppress(csv.Error):
            cells[separator] = trimmed(next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    # An open quote swallows the rest of its line, separators included.
    if len(cells.get("\t", "")) == 1 < len(plain := trimmed(line.split("\t"))):
        cells["\t"] = plain
    return cells


def _quotes_enclose_cells(path: Path, header: Header) -> bool:
    try:
        for _ in _rows(path, header, quoted=True):
            pass
    except StrayQuoteError:
        return False
    return True


def _rows(path: Path, header: Header, quoted: bool) -> Iterator[tuple[str, list[str]]]:
    row_lines: list[str] = []

    def lines() -> Iterator[str]:
        for line in islice(read_lines(path), header.lines, None):
            row_lines.append(line)
            yield line

    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines(), delimiter=header.separator, skipinitialspace=True, strict=True, quoting=quoting)
    number = header.lines  # counts rows as a spreadsheet shows them, where a cell of several lines is one
    try:
        for number, row in enumerate(reader, start=header.lines + 1):
            where = f"{path}, row {number}"
            if len(row_lines) > 1:
                _check_no_row_is_swallowed(row_lines, header, where)
            row_lines.clear()
            yield where, row
    except csv.Error as error:
        raise StrayQuoteError(f"{path}, row {number + 1}: a misplaced quote or an overlong cell ({error})") from None


def _check_no_row_is_swallowed(lines: list[str], header: Header, where: str) -> None:
    """Two stray quotes make one valid cell of all the rows between them."""
    split = [[cell.strip() for cell in line.split(header.separator)] for line in lines]
    names = [cells[header.columns.naming] for cells in split if len(cells) > header.columns.used[-1]]
    if len(split[0]) <= header.columns.used[-1] or len(names) < 2:
        return
    problem = f"{where}: a quote opens here and closes on a later line, past what looks like another row"
    if any(names_a_photo(name) or (name.isdecimal() and names[0].isdecimal()) for name in names[1:]):
        raise StrayQuoteError(problem)
    if header.separator == "\t" and all(len(cells) == len(header.names) and cells[0] for cells in split if any(cells)):
        raise ValueError(f"{problem}; remove the quotes, or the tabs between them")


def _flickr_splits(path: Path) -> dict[str, str]:
    return {
        line.strip(): split
        for split, name in FLICKR_LISTS.items()
        for file in path.parent.glob(f"*.{name}.txt")
        for line in read_lines(file)
    }
