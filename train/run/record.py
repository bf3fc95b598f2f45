"""`run.json`: what a run was asked to do, and whether a later launch may go on with it."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dhpv.train.recipe import STAGES, Recipe, StageName
from dhpv.train.recipe_files import Choice, Defaults

from .migrations import FORMAT_VERSION, migrate
from .writing import write_run_file

LIBRARIES = ("dhpv", "torch", "transformers", "datasets", "accelerate", "peft", "numpy", "numba", "pillow")


class RunRecord:
    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "run.json"

    def read(self) -> dict[str, Any]:
        if not self.path.exists():
            return {}
        try:
            record = json.loads(self.path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.path} is damaged: {error}") from None
        if record["format_version"] > FORMAT_VERSION:
            raise ValueError(f"{self.path} was written by a later dhpv: upgrade to resume it")
        return migrate(record)

    def defaults(self) -> Defaults | None:
        record = self.read()
        return Defaults(**record["defaults"]) if record else None

    def plan(self, recipe: Recipe) -> list[StageName]:
        """The stages to go through, those that this folder has finished included.

        Refuses a recipe that differs from the recorded one in anything that the folder's models depend on.
        """
        record = self.read()
        begun = record.get("begun", [])
        stages = [stage for stage in STAGES if stage in begun or stage in recipe.stages]
        if stages[: len(begun)] != begun:
            raise ValueError(
                f"{self.folder} has already run {', '.join(begun)}, so it cannot go back to an earlier stage: "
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
                    f"{self.folder} holds a run with other settings or data: {section}{key} was {recorded[key]} and is "
                    f"now {value}. Repeat that run's command to resume it, or choose a new --output_dir"
                )

    def begin(self, stage: StageName, choice: Choice, fingerprints: dict[str, Any], launch: dict[str, Any]) -> None:
        """Record all that reproduces the run."""
        earlier = self.read()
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
        write_run_file(self.path, json.dumps(record, indent=2).encode())
