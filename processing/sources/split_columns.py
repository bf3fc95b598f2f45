"""A row's split, from a column of split names or from true/false columns that are called after splits."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from .records import Record, is_null
from .splits import guess_split, most_held_out, split_named

logger = logging.getLogger(__name__)

_MAY_HOLD_SPLITS = ("subset", "partition", "set")
_CLEAR_MARKS = ("train", "val", "test")  # alone, `valid` or `eval` is as likely a verdict on the row
_TRUTH = {"true": True, "1": True, "yes": True, "x": True, "false": False, "0": False, "no": False, "": False}
_HINT = "if this column holds no split, pass --no_guess_splits"


class SplitColumns:
    """`declared` is the column that the user named, or the one called split. Any other is a guess."""

    def __init__(
        self, header: Sequence[str], keys: Mapping[int, str], declared: int | None, guess: bool, known_schema: bool
    ) -> None:
        self._header = header
        self._certain = declared is not None or known_schema
        self._named: list[int] = []
        self._marks: dict[int, str] = {}
        self._doubtful: list[int] = []
        self._first_values: dict[int, str] = {}
        if declared is not None:
            self._named = [declared]
            self._marks = _marks_among({declared: keys[declared]})
        elif guess or known_schema:
            self._named = [index for index, key in keys.items() if key in _MAY_HOLD_SPLITS]
            marks = _marks_among(keys)
            clear = {index: split for index, split in marks.items() if keys[index] in _CLEAR_MARKS}
            others = {index: split for index, split in marks.items() if split not in clear.values()}
            self._marks = clear | others if len(set(marks.values())) > 1 else clear
            self._doubtful = [index for index in marks if not self._marks]
        self._declared = declared
        self.used = [*self._named, *self._marks]

    def assign(self, record: Record, row: Any) -> None:
        while self._doubtful:
            name = self._header[self._doubtful.pop()]
            logger.warning("%s: %r is not taken for a split; if it is one, pass --split_column", record.where, name)
        for index in self._named:
            if split := self._split_in(index, _as_word(row[index]), record.where):
                return self._set(record, split, [index])
        return self._set(record, self._marked(record, row), list(self._marks))

    def _set(self, record: Record, split: str | None, columns: list[int]) -> None:
        if self._certain:
            record.split = split
        elif split:
            guess_split(record, split, f"the column{'s' * (len(columns) > 1)} {self._list(columns)}")

    def _split_in(self, index: int, value: str, where: str) -> str | None:
        if not value or (index in self._marks and value in _TRUTH):
            return None
        split = split_named(value)
        if index == self._declared and not split:
            raise ValueError(f"{where}: the split is {value!r:.60}, but should be train, validation or test")
        first = self._first_values.setdefault(index, value)
        if bool(split) != bool(split_named(first)):
            raise ValueError(
                f"{where}: {self._header[index]!r} holds both {first!r:.60} and {value!r:.60}, and only one is a "
                f"split; {_HINT}"
            )
        return split

    def _marked(self, record: Record, row: Any) -> str | None:
        hint = "" if self._certain else f"; {_HINT}"
        marked = []
        for index, split in self._marks.items():
            if (value := _as_word(row[index])) not in _TRUTH:
                raise ValueError(
                    f"{record.where}: {self._header[index]!r} is {value!r:.60}, but should be true or false{hint}"
                )
            if _TRUTH[value]:
                marked.append(split)
        if not marked and "train" in self._marks.values() and record.references:
            columns = self._list(list(self._marks))
            raise ValueError(f"{record.where}: none of {columns} is true, so the row has no split{hint}")
        return most_held_out(marked) if marked else None

    def _list(self, indices: list[int]) -> str:
        return ", ".join(f"{self._header[index]!r:.40}" for index in indices)


def _marks_among(keys: Mapping[int, str]) -> dict[int, str]:
    return {index: split for index, key in keys.items() if (split := split_named(key))}


def _as_word(value: Any) -> str:
    return "" if is_null(value) else str(value).strip().casefold()
