"""COCO results, written as they come."""

import json
import os
import re
from pathlib import Path

_END = b"\n]\n"


class ResultsFile:
    """A JSON list that is whole after every result, so an interrupted run keeps what it had done.

    The file's old content goes with the first result: a run that fails before then costs nothing.
    """

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path}: --output must be an ordinary file")
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise PermissionError(f"{path}: no permission to write the results")
        self.path = path
        self.count = 0

    def add(self, image_id: str, caption: str) -> None:
        is_integer = re.fullmatch("0|[1-9][0-9]*", image_id)  # `007` keeps its zeros
        result = json.dumps({"image_id": int(image_id) if is_integer else image_id, "caption": caption}).encode()
        with self.path.open("r+b" if self.count else "wb") as file:
            if self.count:
                file.seek(-len(_END), os.SEEK_END)
            file.write((b",\n" if self.count else b"[\n") + result + _END)
        self.count += 1

    def finish(self) -> None:
        """Leave no earlier run's results behind, even if this one had none."""
        if not self.count:
            self.path.write_bytes(b"[" + _END)
