"""Checkpoints within a stage: one safetensors file each, which appears whole or not at all."""

import json
import logging
import shutil
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from .writing import write_run_file

logger = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far a stage has come. Data order and random draws follow from the step, so they need no saving."""

    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_scores: dict[str, Any] = field(default_factory=dict)


class TrainingState:
    """All that a stage changes."""

    def __init__(self, parameters: dict[str, nn.Parameter], optimizer: torch.optim.Optimizer) -> None:
        self.parameters, self.optimizer = parameters, optimizer
        self.progress = Progress()
        self.best: dict[str, Tensor] = {}

    def keep_as_best(self, scores: dict[str, Any]) -> None:
        self.progress.best_step, self.progress.best_scores = self.progress.step, scores
        self.best = {name: parameter.detach().to("cpu", copy=True) for name, parameter in self.parameters.items()}

    @torch.no_grad()
    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for name, tensor in weights.items():
            self.parameters[name].copy_(tensor)

    def tensors(self) -> dict[str, Tensor]:
        groups: dict[str, dict[str, Any]] = {"model": self.parameters, "best": self.best}
        groups |= {f"optimizer.{index}": state for index, state in self.optimizer.state_dict()["state"].items()}
        return {
            f"{group}/{name}": tensor.detach().cpu()
            for group, tensors in groups.items()
            for name, tensor in tensors.items()
            if tensor is not None
        }

    def restore(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = tensor.clone()
        self.load_weights(groups.pop("model"))
        self.best, self.progress = groups.pop("best", {}), progress
        state = {int(group.removeprefix("optimizer.")): tensors for group, tensors in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


class Checkpoints:
    def __init__(self, folder: Path, stage: str, keep: int) -> None:
        self.folder, self.stage, self.keep = folder, stage, keep
        self.scratch = folder / stage

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob(f"{self.stage}-*.safetensors"), reverse=True)

    def save(self, state: TrainingState) -> None:
        tensors = state.tensors()
        metadata = {"progress": json.dumps(asdict(state.progress)), "checksum": _checksum(tensors)}
        path = self.folder / f"{self.stage}-{state.progress.step:09}.safetensors"
        write_run_file(path, safetensors.torch.save(tensors, metadata))
        # Any file of a later step is a damaged one that the run has gone back behind.
        for old in [other for other in self.paths() if other <= path][self.keep :]:
            old.unlink()

    def restore(self, state: TrainingState) -> None:
        """Load the newest checkpoint that is whole, if there is one."""
        for path in self.paths():
            try:
                with safe_open(path, "pt") as file:
                    metadata, tensors = file.metadata(), {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                if metadata["checksum"] != _checksum(tensors):
                    raise SafetensorError("its checksum is wrong")
            except SafetensorError as error:
                logger.warning("%s is damaged (%s): going back to before it", path, error)
                continue
            state.restore(tensors, Progress(**json.loads(metadata["progress"])))
            logger.info("%s: resuming after step %d", self.stage, state.progress.step)
            return

    def clear(self) -> None:
        """Also the drafts that a killed run left, and the stage's scratch files."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        for path in [*self.paths(), *self.folder.glob(".*.part")]:
            path.unlink()


def _checksum(tensors: dict[str, Tensor]) -> str:
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].contiguous().numpy().data, checksum)
    return str(checksum)
