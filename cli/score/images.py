"""The images that are scored, each with its references, objects and photo."""

import argparse
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dhpv.cli.describe.subjects import subjects_of_paths
from dhpv.processing.sources.downloads import download_photos
from dhpv.processing.sources.ids import name_in_results
from dhpv.processing.sources.matching import match_results
from dhpv.processing.sources.options import SourceOptions, source_options
from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.processing.sources.records import Record
from dhpv.processing.sources.splits import SPLITS, assign_splits, split_named
from dhpv.scoring.inputs import METRICS
from dhpv.scoring.instances import AnnotatedImage, read_instances

from .systems import System

Splits = dict[str, list[Record]]


@dataclass
class Image:
    image_id: str
    split: str
    references: list[str]
    photo: str | None
    objects: list[str] = field(default_factory=list)


@dataclass
class Selection:
    images: list[Image]  # by split and then by id, so that the intervals depend on no file's order
    splits: Splits  # all that they were chosen from; without references, one split named after the folder or file
    without_photo: int  # how many were left out because grounding has no photo for them


def select_images(systems: list[System], metrics: list[str], arguments: argparse.Namespace) -> Selection:
    """The images that all systems cover. They take their ids from the references, or else the photos or objects."""
    photos = _photo_records(arguments.photos) if arguments.photos else []
    annotated = read_instances(arguments.objects) if arguments.objects else {}
    objects = _object_records(annotated, arguments.objects)
    if arguments.references:
        splits = read_splits(arguments.references, source_options(arguments), needs_text=metrics[0] in METRICS)
        for system in systems:
            system.adopt_ids([record for records in splits.values() for record in records], system.name)
    elif source := arguments.photos or arguments.objects:
        splits = {str(source): photos or objects}
        for system in systems:
            system.adopt_ids(photos or objects, f"{system.name}, looked up in {source}")
    else:  # with nothing to look images up in, results agree by their ids
        splits = {systems[0].name: [Record(systems[0].name, [], key, key) for key in systems[0].file_names]}

    shared = set(systems[0].file_names).intersection(*(system.file_names for system in systems[1:]))
    if not shared:
        raise ValueError(f"{' and '.join(system.name for system in systems)} have no image in common")
    if arguments.references:
        splits = _with_drawn_validation(splits, systems[0].file_names.keys(), arguments.split)
    ordered = ((name, sorted(records, key=lambda record: record.image_id)) for name, records in splits.items())
    chosen = [(name, record) for name, records in ordered for record in records if record.image_id in shared]

    if "grounding" in metrics and not photos:
        if remote := [record for _, record in chosen if record.url and not record.photo]:
            download_photos(remote, set(SPLITS), None)
        if not (chosen := [(name, record) for name, record in chosen if record.photo]):
            raise ValueError(f"{arguments.references}: none of the scored images has a photo; give --photos")
    records = [record for _, record in chosen]
    images = [Image(record.image_id, name, record.references, record.photo) for name, record in chosen]
    if photos and arguments.references:
        for image, found in zip(images, _look_up(records, photos, arguments.photos, arguments.match), strict=True):
            image.photo = found.photo
    if objects:
        if arguments.references or photos:
            records = _look_up(records, objects, arguments.objects, arguments.match)
        for image, found in zip(images, records, strict=True):
            image.objects = annotated[found.image_id].objects
    return Selection(images, splits, len(shared) - len(images))


def read_splits(source: str, options: dict[str, Any], needs_text: bool = True) -> Splits:
    """The source's own splits."""
    return read_paragraphs(source, needs_text, download_photos=False, validation_share=0, **options)


def _with_drawn_validation(splits: Splits, ids: Collection[str], asked: str | None) -> Splits:
    """Training draws a validation split for a source without one. It counts here if the results are exactly of it."""
    if "validation" in splits or "train" not in splits:
        return splits
    drawn = assign_splits(splits["train"], SourceOptions.validation_share, SourceOptions.seed).get("validation", [])
    everything = {record.image_id for record in drawn}
    with_photos = {record.image_id for record in drawn if record.photo}
    was_asked_for = split_named(asked or "") == "validation" and set(ids) <= everything
    return {"validation": drawn} if was_asked_for or set(ids) in (everything, with_photos) else splits


def _photo_records(folder: Path) -> list[Record]:
    if not folder.is_dir():
        raise ValueError(f"{folder}: --photos must be a folder")
    subjects, errors = subjects_of_paths([str(folder)])
    if errors:
        raise errors[0]
    records = []
    for subject in subjects:
        path = Path(str(subject.photo))
        name = path.relative_to(folder).as_posix()
        records.append(Record(subject.name, [], name, subject.image_id, photo=path.absolute().as_posix()))
    return records


def _object_records(annotated: dict[str, AnnotatedImage], path: Path) -> list[Record]:
    return [
        Record(f"{path}, image {key}", [], str(image.file_name or key), key, name_is_id=not image.file_name)
        for key, image in annotated.items()
    ]


def _look_up(records: list[Record], among: list[Record], where: Path, match: str | None) -> list[Record]:
    """Each record's counterpart: by file name where both sides have one, and otherwise as for bare results."""
    has_names = not all(record.name_is_id for record in among)
    names = {record.image_id: name_in_results(record) if has_names else "" for record in records}
    by = None if all(names.values()) else match
    id_of = match_results(names, among, f"the scored images, looked up in {where}", by)
    by_id = {record.image_id: record for record in among}
    return [by_id[id_of[record.image_id]] for record in records]
