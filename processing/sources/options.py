"""How to read a source of paragraphs, as keyword arguments and as the flags that every command shares."""

import argparse
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """The keyword arguments of `load_paragraphs`, which documents them."""

    image_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    split_column: str | None = None
    image_root: str | os.PathLike[str] | None = None
    validation_share: float = 0.1
    seed: int = 0
    download_photos: bool | Collection[str] = True
    guess_splits: bool = True
    bare_photos: bool = False
    unavailable_list: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.validation_share < 1:
            raise ValueError(f"validation_share must be at least 0 and below 1, not {self.validation_share}")

    @property
    def names_columns(self) -> bool:
        return bool(self.image_column or self.text_column or self.id_column or self.split_column)


_FLAGS = {
    "image_column": ("NAME", "the column of photos or their file names, if its name is not a usual one"),
    "text_column": ("NAME", "the column of paragraphs, if its name is not a usual one"),
    "id_column": ("NAME", "the column of image ids (default: image_id, or else the photo's name without its ending)"),
    "split_column": ("NAME", "the column that says train, validation or test"),
    "image_root": ("FOLDER", "where the photos are (default: the data file's folder and those below it)"),
}


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that name a source's columns and its folder of photos."""
    group = parser.add_argument_group("reading the data")
    for name, (metavar, description) in _FLAGS.items():
        group.add_argument(f"--{name}", f"--{name.replace('_', '-')}", metavar=metavar, help=description)
    group.add_argument(
        "--no_guess_splits",
        "--no-guess-splits",
        dest="guess_splits",
        action="store_false",
        default=None,
        help="take no split from the name of a file, folder or sheet, nor from a column that is not called split",
    )


def source_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The flags that the user gave, as keyword arguments for `load_paragraphs`."""
    return {name: value for name in [*_FLAGS, "guess_splits"] if (value := getattr(arguments, name)) is not None}
