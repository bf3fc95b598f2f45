"""Datasets that `datasets` loads: from its own folders, and from the Hub."""

from pathlib import Path
from typing import Any


def load_from_disk(folder: Path) -> Any:
    import datasets

    try:
        return datasets.load_from_disk(str(folder), keep_in_memory=False)
    except (OSError, ValueError, KeyError) as error:
        raise ValueError(f"{folder}: cannot load the saved dataset ({_first_line(error)})") from error


def load_from_hub(name: str) -> Any:
    import datasets

    try:
        data = datasets.load_dataset(name)
        first = next(iter(data.values()))
        if first.info.builder_name not in ("csv", "imagefolder"):
            return data
        # `datasets` has guessed the types of a table's cells, which makes 7 of the id 007 and nothing of "NA".
        plain = [column for column, kind in first.features.items() if isinstance(kind, datasets.Value)]
        as_text = datasets.Features(first.features | dict.fromkeys(plain, datasets.Value("string")))
        options = {"na_filter": False} if first.info.builder_name == "csv" else {}
        return datasets.load_dataset(name, features=as_text, **options)
    except Exception as error:  # datasets and its HTTP client raise many kinds that share no base
        raise OSError(
            f"{name}: no such file or folder, and loading it from the Hub failed ({_first_line(error)})"
        ) from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
