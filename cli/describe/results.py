"""Where paragraphs are written: a file of COCO results, or a text file beside each photo."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from dhpv.processing.sources.atomic import atomic_file, write_atomically
from dhpv.processing.sources.file_contents import JSON_LINES_ENDINGS
from dhpv.processing.sources.results import SIGNATURE, Ledger, is_replaceable
from dhpv.processing.sources.text_files import TextFiles, read_text

from .paragraph import Paragraph
from .subjects import Subject

_END = b"\n]\n"


class ResultsFile:
    """A JSON list, or JSON Lines, that is whole after every result, so an interrupted run keeps what it had done.

    Earlier results stay until `finish`, and meanwhile the new ones grow beside them, in NAME.partial.json.
    """

    def __init__(self, path: Path, confidence: bool = False) -> None:
        self.path, self.confidence = path, confidence
        self.count = 0
        self._growing = path.resolve().with_suffix(f".partial{path.suffix}") if path.exists() else path
        for file in (path, self._growing):
            if file.exists() and not file.is_file():
                raise ValueError(f"{file}: --output must be an ordinary file")
            if not is_replaceable(file):
                raise ValueError(
                    f"{file}: --output replaces only earlier results of `dhpv describe`; choose a new name"
                )
        self._growing.parent.mkdir(parents=True, exist_ok=True)
        if not all(os.access(place, os.W_OK) for place in (path, self._growing.parent) if place.exists()):
            raise PermissionError(f"{path}: no permission to write the results")

    def add(self, subject: Subject, paragraph: Paragraph) -> None:
        fields: dict[str, Any] = {"image_id": subject.id_in_results, "caption": paragraph.text}
        if subject.file_name:
            fields["file_name"] = subject.file_name
        if self.confidence:
            fields["confidences"] = [
                {"sentence": sentence.text, "confidence": round(sentence.confidence or 0, 4)}
                for sentence in paragraph.sentences
            ]
        result = json.dumps(fields | SIGNATURE).encode()
        with self._growing.open("r+b" if self.count else "wb") as file:
            if self.path.suffix.lower() in JSON_LINES_ENDINGS:
                file.seek(0, os.SEEK_END)
                file.write(result + b"\n")
            else:
                file.seek(-len(_END) if self.count else 0, os.SEEK_END)
                file.write((b",\n" if self.count else b"[\n") + result + _END)
        self.count += 1

    def finish(self) -> None:
        """A run that described nothing replaces nothing."""
        if self.count and self._growing != self.path:
            with atomic_file(self.path) as draft:
                shutil.copyfile(self._growing, draft)
            self._growing.unlink()


class TextsBesidePhotos:
    """Writes a photo's text file, unless a person has written or edited it."""

    def __init__(self) -> None:
        self.count = 0
        self._files, self._ledger = TextFiles(), Ledger()

    def may_write(self, subject: Subject) -> bool:
        path = self._files.of(Path(str(subject.photo)))
        try:
            text = read_text(path)
        except FileNotFoundError:
            return True
        except (OSError, ValueError):  # whatever it is, we did not write it
            return False
        return not text.strip() or self._ledger.holds(path, text)

    def add(self, subject: Subject, paragraph: Paragraph) -> None:
        if self.may_write(subject):  # someone may have been typing since the run began
            path = self._files.of(Path(str(subject.photo)))
            self._ledger.add(path, paragraph.text)
            write_atomically(path, f"{paragraph.text}\n".encode())
            self.count += 1
