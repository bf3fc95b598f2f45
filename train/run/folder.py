"""The folder of a run: who may write to it, and where its models and metrics lie."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dhpv.processing.sources.atomic import atomic_folder

from .record import RunRecord
from .writing import named_failure, write_run_file

PARTIAL, OUTCOME = ".partial", "outcome.json"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self.record = RunRecord(path)
        self.unavailable = path / ".unavailable.json"
        self._lock = path / ".lock"
        self._metrics = path / "metrics.jsonl"

    def stage(self, name: str) -> Path:
        """Holds the stage's last model, and its best one in best/. It exists once the stage is finished."""
        return self.path / "stages" / name

    def outcome(self, stage: str) -> dict[str, Any]:
        """A finished stage's best `scores`, and whether its model is `unchanged` from the run's first, if recorded."""
        path = self.stage(stage) / OUTCOME
        return json.loads(path.read_bytes()) if path.exists() else {}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The lock ends with the process, however that ends.

        A run that ends before it has begun a stage leaves nothing behind.
        """
        if not self.record.path.exists() and any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise ValueError(f"{self.path} holds files that are not a run's: choose an empty or new --output_dir")
        whole_path = self.path.resolve()
        new_folders = [folder for folder in (whole_path, *whole_path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise ValueError(f"{self.path} is in use by another run") from None
        try:
            yield
        finally:
            self._forget_unless_begun()
            lock.release()
            with suppress(OSError):  # a folder that holds anything stays
                for folder in new_folders:
                    folder.rmdir()

    def _forget_unless_begun(self) -> None:
        """Only under the lock: later, the files may be another run's."""
        if not self.record.path.exists():
            with suppress(OSError):  # Windows refuses, and there the lock removes its own file
                self.unavailable.unlink(missing_ok=True)
                self._lock.unlink()

    @contextmanager
    def staged(self, destination: Path) -> Iterator[Path]:
        """An empty folder whose files become `destination`'s only once all of them are written."""
        with named_failure(destination), atomic_folder(destination, merge=True, draft=self.path / PARTIAL) as draft:
            yield draft

    def read_metrics(self) -> list[dict[str, Any]]:
        """Without the unfinished last line that a killed run may leave."""
        lines = self._metrics.read_bytes().split(b"\n")[:-1] if self._metrics.exists() else []
        return [json.loads(line) for line in lines]

    def append_metrics(self, entry: dict[str, Any]) -> None:
        with named_failure(self._metrics), self._metrics.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def rewind_metrics(self, stage: str, step: int) -> None:
        """Forget what `stage` logged after `step`, since it is about to log that again."""
        kept = [entry for entry in self.read_metrics() if entry["stage"] != stage or (step and entry["step"] <= step)]
        write_run_file(self._metrics, "".join(json.dumps(entry) + "\n" for entry in kept).encode())
