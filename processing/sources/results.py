"""Telling a model's paragraphs from people's. Output may replace only the first, and references are only the second."""

import hashlib
import json
from pathlib import Path
from typing import Any

SIGNATURE = {"generator": "dhpv"}  # in every result that `dhpv describe` writes
LEDGER_NAME = ".dhpv-results"
_PEEK_CHARACTERS = 200_000


def is_own_results(path: Path) -> bool:
    """Whether `dhpv describe` wrote this file."""
    start = _start_of(path)
    row = _first_row(start)
    # Up to version 0.2.0 results had no signature, but a layout that no JSON library writes.
    unsigned = start.startswith('[\n{"image_id": ') and list(row) == ["image_id", "caption"]
    return unsigned or SIGNATURE.items() <= row.items()


def is_replaceable(path: Path) -> bool:
    return not path.exists() or "".join(_start_of(path).split()) in ("", "[]") or is_own_results(path)


def has_shape_of_results(path: Path) -> bool:
    """Whether this may be another system's results. People also keep captions in that shape."""
    return _first_row(_start_of(path)).keys() - {"id", "score"} == {"image_id", "caption"}


def _start_of(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_PEEK_CHARACTERS)


def _first_row(start: str) -> dict[str, Any]:
    try:
        row, _ = json.JSONDecoder().raw_decode(start.lstrip("[ \t\n"))
    except (ValueError, RecursionError):
        return {}
    return row if isinstance(row, dict) else {}


class Ledger:
    """The texts that `dhpv describe` has put beside photos, noted in a hidden file in each folder.

    A text has no room for a signature. Once a person edits it, it is theirs.
    """

    def __init__(self) -> None:
        self._entries: dict[Path, set[bytes]] = {}

    def holds(self, path: Path, text: str) -> bool:
        return _entry(text) in self._entries_of(path.parent)

    def add(self, path: Path, text: str) -> None:
        self._entries_of(path.parent).add(_entry(text))
        with path.with_name(LEDGER_NAME).open("ab") as file:
            file.write(_entry(text) + b"\n")

    def _entries_of(self, folder: Path) -> set[bytes]:
        if folder not in self._entries:
            file = folder / LEDGER_NAME
            self._entries[folder] = set(file.read_bytes().split() if file.exists() else ())
        return self._entries[folder]


def _entry(text: str) -> bytes:
    return hashlib.sha256(text.strip().encode()).hexdigest()[:32].encode()
