"""What `dhpv describe` was asked about, and the id that each result gets."""

import logging
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from dhpv.processing.photos import PhotoError, find_photos, is_url
from dhpv.processing.sources.ids import give_ids, id_in_results, name_in_results
from dhpv.processing.sources.records import Record

from .picture import PICTURE_ENDING

logger = logging.getLogger(__name__)


class Subject(NamedTuple):
    image_id: str
    name: str  # as shown to the user
    photo: str | None  # a path or URL
    file_name: str = ""  # by which `dhpv score` finds its references
    own_id: int | str | None = None  # as the data writes it

    @property
    def id_in_results(self) -> int | str:
        return id_in_results(self.image_id) if self.own_id is None else self.own_id


def subjects_of_paths(paths: list[str]) -> tuple[list[Subject], list[PhotoError]]:
    """The photos that files, folders and URLs stand for, each once, and the paths that stand for none."""
    found: dict[Path | str, tuple[Record, str]] = {}  # each with its file name
    errors = []
    for path in paths:
        if is_url(path):
            name = unquote(urlsplit(path).path).lstrip("/") or path
            found.setdefault(path, (Record(path, [], name, url=path), name))
            continue
        if not (given := Path(path)).exists():
            errors.append(PhotoError(path, "no such file or folder"))
            continue
        photos = [p for p in find_photos(given) if not p.name.endswith(PICTURE_ENDING)] if given.is_dir() else [given]
        if not photos:
            errors.append(PhotoError(path, "there are no photos in this folder"))
        for photo in photos:
            where, inner = (path, photo) if photo == given else (str(photo), photo.relative_to(given))
            # Results get shared, so they name no more of an absolute path than its last folder.
            top = given.parent.parent if photo == given else given.parent
            file_name = photo.relative_to(top) if given.is_absolute() else photo
            record = Record(where, [], inner.as_posix(), photo=photo.as_posix())
            found.setdefault(photo.absolute(), (record, file_name.as_posix()))

    give_ids([record for record, _ in found.values()], as_coco=True)
    return [Subject(r.image_id or r.where, r.where, r.where, file_name) for r, file_name in found.values()], errors


def subjects_of_split(source: str, split: str, needs_photos: bool, options: dict[str, Any]) -> list[Subject]:
    from dhpv.processing.sources.paragraphs import read_paragraphs
    from dhpv.processing.sources.splits import pick_split

    downloads = [split] if needs_photos else False
    splits = read_paragraphs(source, needs_text=False, download_photos=downloads, **options)
    try:
        records = pick_split(splits, split)
    except ValueError as error:
        raise ValueError(f"{source}: {error}; choose with --split") from None
    subjects = [
        Subject(record.image_id, record.image_id, record.photo, name_in_results(record), record.own_id)
        for record in records
        if record.photo or not needs_photos
    ]
    if not subjects:
        raise ValueError(f"{source}: no row of the {split} split has a photo; --image_root says where they are")
    if len(subjects) < len(records):
        logger.warning("%d of the %d rows in %s have no photo", len(records) - len(subjects), len(records), split)
    return subjects
