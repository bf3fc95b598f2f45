"""Whose paragraphs are scored: a file's, or a model's that are written as `dhpv describe` writes them."""

import argparse
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tqdm import tqdm

from dhpv.cli.describe import command as describe
from dhpv.processing.photos import PhotoError
from dhpv.processing.sources.matching import match_results
from dhpv.processing.sources.records import Record

from .results import Captions, read_results


@dataclass
class System:
    name: str
    captions: Captions
    file_names: dict[str, str]  # or an empty string, for every image that it covers
    match: str | None

    @classmethod
    def from_file(cls, path: Path, match: str | None) -> Self:
        return cls(str(path), *read_results(path), match)

    def adopt_ids(self, records: list[Record], where: str) -> None:
        """Call each image as `records` do."""
        id_of = match_results(self.file_names, records, where, self.match)
        self.captions = {id_of[key]: caption for key, caption in self.captions.items()}
        self.file_names = {id_of[key]: name for key, name in self.file_names.items()}


class Writer:
    """The model of --model. Its `system` knows its images at once, and has their captions after `describe`."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        parser = argparse.ArgumentParser()
        describe.add_arguments(parser)
        self._arguments = parser.parse_args([])
        vars(self._arguments).update({name: value for name, value in vars(arguments).items() if value is not None})
        self._arguments.data = arguments.references
        self._arguments.photos = [] if arguments.references else [str(arguments.photos)]

        self.failures: list[PhotoError] = []
        self._subjects = describe.find_subjects(self._arguments, self.failures) or []
        self.system = System(arguments.model, {}, {subject.image_id: "" for subject in self._subjects}, "id")

    def describe(self, ids: Collection[str]) -> None:
        subjects = [subject for subject in self._subjects if subject.image_id in ids]
        described = describe.describe_subjects(self._arguments, subjects, self.failures)
        for subject, paragraph in tqdm(described, "Describing", len(subjects), unit="photo", disable=None):
            self.system.captions[subject.image_id] = paragraph.text
        if not self.system.captions:
            raise ValueError("no photo could be described, so there is nothing to score")
