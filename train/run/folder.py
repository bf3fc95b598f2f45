"""The folder of a run: who may write to it, what it records, and where its models lie."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from dhpv.processing.sources.atomic import atomic_folder, write_atomically
from dhpv.train.recipe import STAGES, Recipe, StageName
from dhpv.train.recipe_files import Choice, Defaults

from .migrations import FORMAT_VERSION, migrate

LIBRARIES = ("dhpv", "torch", "transformers", "datasets", "accelerate", "peft", "numpy", "numba", "pillow")
PARTIAL, OUTCOME = ".partial", "outcome.json"


class Interrupted(Exception):
    """The run has saved its state and stopped, as a signal asked."""


@contextmanager
def _named_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise OSError(
            f"cannot write {path}: {cause}. Earlier checkpoints are intact, and the same command resumes from them"
        ) from error


def write_run_file(path: Path, content: bytes) -> None:
    with _named_failure(path):
        write_atomically(path, content)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = path / "checkpoints"
        self._record = path / "run.json"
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
        """Keep other runs out. The lock ends with the process, however that ends."""
        if not self._record.exists() and any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise ValueError(f"{self.path} holds files that are not a run's: choose an empty or new --output_dir")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.path / ".lock", timeout=0):
                yield
        except Timeout:
            raise ValueError(f"{self.path} is in use by another run") from None

    def read_record(self) -> dict[str, Any]:
        if not self._record.exists():
            return {}
        try:
            record = json.loads(self._record.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self._record} is damaged: {error}") from None
        if record["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{self._record} was written by a later dhpv: upgrade to resume it")
        return migrate(record)

    def defaults(self) -> Defaults | None:
        record = self.read_record()
        return Defaults(**record["defaults"]) if record else None

    def plan(self, recipe: Recipe) -> list[StageName]:
        """The stages to go through, those that this folder has finished included.

        Refuses a recipe that differs from the recorded one in anything that the folder's models depend on.
        """
        record = self.read_record()
        begun = record.get("begun", [])
        stages = [stage for stage in STAGES if stage in begun or stage in recipe.stages]
        if stages[: len(begun)] != begun:
            raise ValueError(
                f"{self.path} has already run {', '.join(begun)}, so it cannot go back to an earlier stage: "
                "use a new --output_dir, with --init_from to start from this one"
            )
        if begun:
            settled = recipe.model_dump(exclude={"stages", *(set(STAGES) - set(begun))})
            self.check_unchanged(record["recipe"], settled)
        return stages[: max(map(stages.index, recipe.stages)) + 1]

    def check_unchanged(self, recorded: dict[str, Any], given: dict[str, Any], section: str = "") -> None:
        for key, value in given.items():
            if isinstance(value, dict) and not section:
                self.check_unchanged(recorded[key], value, f"{key}.")
            elif json.dumps(recorded[key]) != json.dumps(value):
                raise ValueError(
                    f"{self.path} holds a run with other settings or data: {section}{key} was {recorded[key]} and is "
                    f"now {value}. Repeat that run's command to resume it, or choose a new --output_dir"
                )

    def begin(self, stage: StageName, choice: Choice, fingerprints: dict[str, Any], launch: dict[str, Any]) -> None:
        """Record all that reproduces the run."""
        earlier = self.read_record()
        begun = [name for name in STAGES if name == stage or name in earlier.get("begun", [])]
        launch = {"stage": stage, **launch, "versions": {library: version(library) for library in LIBRARIES}}
        record = {
            "format_version": FORMAT_VERSION,
            "begun": begun,
            "fingerprints": fingerprints,
            "recipe": choice.recipe.model_dump(),
            "defaults": choice.defaults._asdict(),
            "launches": [*earlier.get("launches", []), launch],
        }
        write_run_file(self._record, json.dumps(record, indent=2).encode())

    @contextmanager
    def staged(self, destination: Path) -> Iterator[Path]:
        """An empty folder whose files become `destination`'s only once all of them are written."""
        with _named_failure(destination), atomic_folder(destination, merge=True, draft=self.path / PARTIAL) as draft:
            yield draft

    def read_metrics(self) -> list[dict[str, Any]]:
        """Without the unfinished last line that a killed run may leave."""
        lines = self._metrics.read_bytes().split(b"\n")[:-1] if self._metrics.exists() else []
        return [json.loads(line) for line in lines]

    def append_metrics(self, entry: dict[str, Any]) -> None:
        with _named_failure(self._metrics), self._metrics.open("a") as file:
            file.write(json.dumps(entry) + "\n")

    def rewind_metrics(self, stage: str, step: int) -> None:
        """Forget what `stage` logged after `step`, since it is about to log that again."""
        kept = [entry for entry in self.read_metrics() if entry["stage"] != stage or (step and entry["step"] <= step)]
        write_run_file(self._metrics, "".join(json.dumps(entry) + "\n" for entry in kept).encode())
