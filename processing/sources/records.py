"""What every format is read into, and the checks on its values."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

logger = logging.getLogger(__name__)

MAX_PARAGRAPH_CHARACTERS = 20_000
_BROKEN_CHARACTER = re.compile(r"[\ud800-\udfff]")  # JSON can spell one, but UTF-8 cannot


@dataclass(slots=True)
class Record:
    """Paragraphs about one photo: first one row of a source, then all its rows about that photo."""

    where: str  # the file and row, for messages
    references: list[str]
    name: str = ""  # the photo's file name or URL, as the source writes it
    image_id: str = ""
    split: str | None = None
    photo: str | None = None  # the photo's absolute path, once it is found
    url: str | None = None  # where to download it from otherwise
    first_only: bool = False  # Stanford's published scores use a photo's first paragraph alone
    unannotated: bool = False  # from a list of photos to describe, which holds no text
    name_is_id: bool = False  # the source gives no file name, so a photo is looked for under the id
    own_id: int | str | None = None  # how the source writes the id, where `image_id` does not tell
    split_evidence: str = ""  # what the split was guessed from


def as_name(value: Any, where: str) -> str:
    """An id or file name as text. An empty cell gives an empty string."""
    if isinstance(value, str):
        return value.strip()
    if is_null(value):
        return ""
    # pandas saves a column of integers as floats if one is missing.
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    raise ValueError(f"{where}: {value!r:.60} is not a file name or an id")


def as_paragraphs(value: Any, where: str) -> list[str]:
    """The paragraphs in a value that holds none, one or a list of them."""
    if isinstance(value, str):
        text = value.replace("\0", "").replace("\xa0", " ").strip()
        if len(text) > MAX_PARAGRAPH_CHARACTERS:
            raise ValueError(
                f"{where}: the paragraph has {len(text):,} characters, and the limit is {MAX_PARAGRAPH_CHARACTERS:,}"
            )
        if not text.isascii() and _BROKEN_CHARACTER.search(text):
            raise ValueError(f"{where}: the paragraph holds half of a Unicode character, such as a cut emoji")
        return [text.replace("\r\n", "\n").replace("\r", "\n")] if text else []
    if is_null(value):
        return []
    if isinstance(value, list):
        return [text for item in value for text in as_paragraphs(item, where)]
    if isinstance(value, dict) and "raw" in value:  # a sentence in the Hub's copies of Karpathy's files
        return as_paragraphs(value["raw"], where)
    raise ValueError(f"{where}: the paragraph should be text, not {value!r:.60}")


def is_null(value: Any) -> bool:
    return value is None or value != value  # NaN is how pandas writes a missing value


def report(what: str, records: Sequence[Record]) -> None:
    """Say in one line how many records something befell, and where the first is."""
    if records:
        logger.warning("%s: %s (first: %s)", what, f"{len(records):,}", records[0].where)
