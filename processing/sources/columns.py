"""Which columns of a table hold the photo, its paragraphs, its id and its split."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from dhpv.processing.photos import MAX_DOWNLOAD_BYTES

from .local_copies import store_photo
from .options import SourceOptions
from .photo_names import PHOTO_ENDING
from .records import Record, as_name, as_paragraphs
from .split_columns import SplitColumns

# Usual names, as `_key` spells them. An earlier group wins; two matches in one group need a flag.
_ID_NAMES = ["imageid imgid photoid"]
_PHOTO_NAMES = [
    "filename",
    "imagename imagefile imagefilename imagepath imgname imgpath photoname photofile photopath filepath",
    "image images img photo photos picture file",
    "path",
]
_LAST_RESORT_PHOTO_NAMES = ["imageurl photourl url", "id", "name"]
_TEXT_NAMES = [
    "paragraph paragraphs caption captions text description descriptions reference references sentence sentences",
    "comment",  # Flickr30k's name for a caption; beside another text column it is a remark
]
_KAGGLE_COLUMNS = {"imagename", "paragraph", "train", "test"}

_QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_WRITTEN_LIST = re.compile(rf"\[\s*(?:{_QUOTED}[,\s]*)*\]")
_WHOLE_FLOAT = re.compile(r"\d+\.0+")
_SPOILT_BY_SPREADSHEET = re.compile(r"\d([.,]\d+)?[eE]\+\d+|\d{1,3}([,\xa0\u202f]\d{3})+|#N/A|#[A-Z/0]+[!?]")


class MissingColumnError(ValueError):
    """The names lack a column that is needed, so they may not be a header at all."""


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()


class Columns:
    """A header's meaning, which turns each row below it into a record.

    `embedded` lists the columns that hold photos themselves rather than their names.
    """

    def __init__(self, header: Sequence[str], options: SourceOptions, where: str, embedded: Sequence[str] = ()) -> None:
        self._header, self._where = list(header), where
        self._keys = [_key(name) for name in header]
        flags = (options.image_column, options.text_column, options.id_column, options.split_column)
        self._claimed = {_key(flag) for flag in flags if flag}

        self._texts = self._text_columns(options.text_column)
        self._id = self._column(options.id_column, self._id_names(), "--id_column")
        self._content = None
        if embedded and (options.image_column is None or _key(options.image_column) in map(_key, embedded)):
            names = [_key(options.image_column)] if options.image_column else [_key(name) for name in embedded]
            self._content = self._only([i for i, key in enumerate(self._keys) if key in names], "--image_column")
            self._claimed.update(map(_key, embedded))
            self._name = self._column(None, _PHOTO_NAMES[:1], "--id_column")
        else:
            self._name = self._name_column(options.image_column)
        self._first_only = _KAGGLE_COLUMNS.issubset(self._keys)
        declared = self._column(options.split_column, ["split"], "--split_column")
        free = {i: key for i, key in enumerate(self._keys) if key not in self._claimed or i == declared}
        self._splits = SplitColumns(self._header, free, declared, options.guess_splits, self._first_only)

        used = [*self._texts, self._id, self._content, self._name, *self._splits.used]
        self.used = sorted({index for index in used if index is not None})
        self.naming = next(index for index in (self._name, self._id, self._content) if index is not None)

    def record(self, row: Any, where: str) -> Record:
        """The record of a row, which is anything that the indices in `used` look up."""
        record = Record(where, [], first_only=self._first_only)
        for index in self._texts:
            record.references += as_paragraphs(_unpack_list(row[index]), where)
        self._splits.assign(record, row)
        if self._name is not None:
            record.name = _name_in_cell(row[self._name], where)
        if self._id is not None:
            record.image_id = _name_in_cell(row[self._id], where)
        if self._content is not None and (photo := row[self._content]):
            content, path = (photo, None) if isinstance(photo, bytes) else (photo.get("bytes"), photo.get("path"))
            if not content and path and path.startswith(("zip://", "hf://")):  # how `datasets` points into archives
                content, path = _read_through_fsspec(path, where), path.split("::")[0].rpartition("/")[2]
            if content:
                record.photo = store_photo(content)
                record.name = record.name or path or record.photo[-16:]
            else:
                record.name = path or record.name
        if not record.name and PHOTO_ENDING.search(record.image_id):
            record.name, record.image_id = record.image_id, ""
        if not record.name:
            record.name, record.name_is_id = record.image_id, bool(record.image_id)
        return record

    def _id_names(self) -> list[str]:
        """In rows made from Karpathy's files, `imgid` only counts them."""
        keys = set(self._keys)
        is_karpathy = keys >= {"imgid", "cocoid"} or ("filename" in keys and keys & {"sentences", "sentids"})
        return ["imageid", "cocoid"] if is_karpathy else _ID_NAMES

    def _name_column(self, flag: str | None) -> int | None:
        column = self._column(flag, _PHOTO_NAMES, "--image_column")
        if column is None and self._id is None:
            column = self._column(None, _LAST_RESORT_PHOTO_NAMES, "--image_column")
            if column is None:
                raise self._missing("column of photos (such as file_name); name it with --image_column")
        return column

    def _text_columns(self, flag: str | None) -> list[int]:
        """One column, or several that differ only in a number, such as caption_1 and caption_2."""
        unnumbered = [key.rstrip("0123456789") for key in self._keys]
        if flag is not None:
            found = [i for i, key in enumerate(self._keys) if _key(flag) in (key, unnumbered[i])]
            if not found:
                raise self._missing(f"column {flag!r}, which --text_column names")
            return found
        for group in _TEXT_NAMES:
            found = [
                i for i, key in enumerate(unnumbered) if key in group.split() and self._keys[i] not in self._claimed
            ]
            if found:
                self._only(list({unnumbered[i]: i for i in found}.values()), "--text_column")
                return found
        raise self._missing("column of paragraphs (such as text); name it with --text_column")

    def _column(self, flag: str | None, usual: list[str], flag_name: str) -> int | None:
        groups = [{_key(flag)}] if flag is not None else [set(group.split()) - self._claimed for group in usual]
        for group in groups:
            if found := [i for i, key in enumerate(self._keys) if key in group]:
                return self._only(found, flag_name)
        if flag is not None:
            raise self._missing(f"column {flag!r}, which {flag_name} names")
        return None

    def _only(self, found: list[int], flag_name: str) -> int:
        if len(found) > 1:
            raise ValueError(f"{self._where}: the columns {self._list(found)} all fit; choose one with {flag_name}")
        return found[0]

    def _missing(self, what: str) -> MissingColumnError:
        return MissingColumnError(
            f"{self._where}: among {self._list(range(len(self._header))):.200} there is no {what}"
        )

    def _list(self, indices: Sequence[int]) -> str:
        return ", ".join(f"{self._header[index]!r:.40}" for index in indices)


def _read_through_fsspec(path: str, where: str) -> bytes:
    import fsspec

    with fsspec.open(path) as file:
        content = file.read(MAX_DOWNLOAD_BYTES + 1)
    if len(content) > MAX_DOWNLOAD_BYTES:
        raise ValueError(f"{where}: the photo is over the limit of {MAX_DOWNLOAD_BYTES:,} bytes")
    return content


def without_caption_number(name: str) -> str:
    """Flickr's token files write `a.jpg#0`."""
    photo, mark, number = name.rpartition("#")
    return photo if mark and number.isdecimal() and PHOTO_ENDING.search(photo) else name


def _name_in_cell(value: Any, where: str) -> str:
    name = without_caption_number(as_name(value, where))
    if _SPOILT_BY_SPREADSHEET.fullmatch(name):
        raise ValueError(f"{where}: {name!r} is what a spreadsheet made of an id; format the column as text")
    return name.partition(".")[0] if _WHOLE_FLOAT.fullmatch(name) else name


def _unpack_list(value: Any) -> Any:
    """A list of paragraphs that JSON, Python or NumPy wrote into one cell, as a list; any other value as it is."""
    if isinstance(value, str) and _WRITTEN_LIST.fullmatch(value):
        try:
            return [ast.literal_eval(quoted) for quoted in re.findall(_QUOTED, value)]
        except SyntaxError:
            return value
    return value
