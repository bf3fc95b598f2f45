"""Where a table begins: at its header, below any title, or at its first row if it has no header."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from dhpv.processing.photos import is_url

from .columns import Columns, MissingColumnError, without_caption_number
from .options import SourceOptions
from .photo_names import PHOTO_ENDING
from .splits import split_named

MAX_LINES_ABOVE_HEADER = 100

Line = Mapping[str, list[str]]  # its cells under each separator


class Header(NamedTuple):
    separator: str
    lines: int  # how many stand above the first row
    names: list[str]
    columns: Columns


def find_header(lines: Sequence[Line], name: str, options: SourceOptions) -> Header:
    """The first line that names a photo and a text column under some separator. Lines above it are a title."""
    found = None
    rejected: list[tuple[int, MissingColumnError]] = []
    filled = [(number, line) for number, line in enumerate(lines, start=1) if line and all(line.values())]
    for number, line in filled:
        for separator, cells in line.items():
            try:
                found = Header(separator, number, cells, Columns(cells, options, f"{name}, row {number}"))
                break  # but look at the next line too: this one may be a title such as "Photos, captions"
            except MissingColumnError as error:
                rejected.append((len(cells), error))
        else:
            if found:
                break
    if found := found or (None if options.names_columns else _implied_header(filled, name, options)):
        return found
    if not rejected:
        raise MissingColumnError(f"{name}: there is no header that names the columns")
    # The first line with several cells is the likeliest header.
    raise next((error for width, error in rejected if width > 1), rejected[0][1])


def names_a_photo(cell: str) -> bool:
    return bool(PHOTO_ENDING.search(without_caption_number(cell))) or is_url(cell)


def _implied_header(lines: list[tuple[int, Line]], name: str, options: SourceOptions) -> Header | None:
    """Names from what the first row holds. A line as wide above it is a header that needs flags, not a title."""
    for position, (number, line) in enumerate(lines):
        for separator, cells in reversed(list(line.items())):  # commas last, since text holds them too
            names = [_implied_name(cell) for cell in cells]
            if names == ["number", "text"] and " " in cells[1]:
                names[0] = "image_id"
            if "text" not in names or names.count("file_name") + names.count("image_id") != 1:
                continue
            above = (earlier.get(separator, []) for _, earlier in lines[:position])
            if any(len(title) >= len(cells) and not title[0].startswith("#") for title in above):
                return None
            if names.count("text") > 1:
                raise ValueError(
                    f"{name}, row {number}: there is no header, and several cells may be the paragraph; "
                    "add a header such as file_name,text, and put text that holds a separator in double quotes"
                )
            return Header(separator, number - 1, names, Columns(names, options, f"{name}, row {number}"))
    return None


def _implied_name(cell: str) -> str:
    if names_a_photo(cell):
        return "file_name"
    if split_named(cell):
        return "subset"
    return "number" if re.fullmatch(r"[\d.]*", cell) else "text"


def trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells
