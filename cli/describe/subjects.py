"""What `dhpv describe` was asked about, and the id that each result gets."""

import logging
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from dhpv.processing.photos import PhotoError, find_photos, is_url

from .picture import PICTURE_ENDING

logger = logging.getLogger(__name__)


class Subject(NamedTuple):
    image_id: str
    name: str  # as shown to the user
    photo: str | None  # a path or URL


def subjects_of_paths(paths: list[str]) -> tuple[list[Subject], list[PhotoError]]:
    """The photos that files, folders and URLs stand for, each once, and the paths that stand for none.

    An id is the file's stem. Where stems collide it is the path within the given folder, and then the whole path.
    """
    found: dict[Path | str, tuple[str, str]] = {}  # a photo's whole path and its relative one
    errors = []
    for path in paths:
        if is_url(path):
            found.setdefault(path, (path, unquote(urlsplit(path).path).lstrip("/")))
        elif Path(path).is_dir():
            photos = [photo for photo in find_photos(Path(path)) if not photo.name.endswith(PICTURE_ENDING)]
            if not photos:
                errors.append(PhotoError(path, "there are no photos in this folder"))
            for photo in photos:
                found.setdefault(photo.absolute(), (str(photo), photo.relative_to(path).as_posix()))
        elif Path(path).exists():
            found.setdefault(Path(path).absolute(), (path, Path(path).as_posix()))
        else:
            errors.append(PhotoError(path, "no such file or folder"))

    choices = {whole: [PurePosixPath(relative).stem, relative, whole] for whole, relative in found.values()}
    uses = Counter(choice for names in choices.values() for choice in set(names))
    return [
        Subject(next((name for name in names if name and uses[name] == 1), whole), whole, whole)
        for whole, names in choices.items()
    ], errors


def subjects_of_split(source: str, split: str, needs_photos: bool, options: dict[str, Any]) -> list[Subject]:
    from dhpv.processing.sources.paragraphs import pick_split, read_paragraphs

    records = pick_split(read_paragraphs(source, download_photos=[split] if needs_photos else False, **options), split)
    subjects = [
        Subject(str(record.image_id), str(record.image_id), record.photo)
        for record in records
        if record.photo or not needs_photos
    ]
    if not subjects:
        raise ValueError(f"{source}: no row of the {split} split has a photo; --image_root says where they are")
    if len(subjects) < len(records):
        logger.warning("%d of the %d rows in %s have no photo", len(records) - len(subjects), len(records), split)
    return subjects
