"""Text files read with a bound on memory, and with errors that name the file."""

import json
import re
import zipfile
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .photo_names import is_hidden

MAX_LINE_CHARACTERS = 4_000_000
MAX_JSON_BYTES = 500_000_000
JSON_LINES_ENDINGS = (".jsonl", ".ndjson")
_LIST_OF_OBJECTS = re.compile(rb"\[\s*(\{|$)")  # as its first line starts


def read_lines(path: Path, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """The file's lines, each with its own line ending."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), start=1):
                if len(line) > limit:
                    raise ValueError(f"{path}, line {number}: the line is over the limit of {limit:,} characters")
                yield line
        except UnicodeDecodeError as error:
            raise _not_utf8(path, error) from None


def read_json(path: Path) -> Any:
    """The content of a JSON file, or of the one that a `.json.zip` holds."""
    try:
        if path.suffix.lower() != ".zip":
            _check_size(path, path.stat().st_size)
            return parse_json(path.read_bytes(), str(path))
        with zipfile.ZipFile(path) as archive:
            members = [m for m in archive.infolist() if m.filename.endswith(".json") and not is_hidden(m.filename)]
            if len(members) != 1:
                raise ValueError(f"{path}: the archive should hold one JSON file, but holds {len(members)}")
            _check_size(path, members[0].file_size)
            with archive.open(members[0]) as file:
                return parse_json(file.read(members[0].file_size), str(path))
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path}: the archive is damaged ({error})") from None
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None


def is_json_lines(path: Path) -> bool:
    """`Dataset.to_json` writes an object a line, whatever the file is called."""
    with path.open("rb") as file:
        first, second = file.readline(1 << 20).removeprefix(BOM_UTF8).strip(), file.read(1)
    if path.suffix.lower() in JSON_LINES_ENDINGS:
        return not _LIST_OF_OBJECTS.match(first)
    return first.endswith(b"}") and second == b"{"


def parse_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line's value, after the place where it stands."""
    lines = ((f"{path}, line {number}", line) for number, line in enumerate(read_lines(path), start=1))
    return ((where, parse_json(line, where)) for where, line in lines if line.strip())


def parse_json(text: str | bytes, where: str) -> Any:
    try:
        return json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{where}: not valid JSON ({error})") from None


def _check_size(path: Path, size: int) -> None:
    if size > MAX_JSON_BYTES:
        raise ValueError(f"{path}: {size:,} bytes of JSON are over the limit of {MAX_JSON_BYTES:,}; use JSON Lines")


def _not_utf8(path: Path, error: UnicodeDecodeError) -> ValueError:
    nearby = error.object[max(error.start - 30, 0) : error.end + 10]
    return ValueError(f"{path}: not UTF-8 text near {nearby!r}; save it as UTF-8 (in Excel, as 'CSV UTF-8')")
