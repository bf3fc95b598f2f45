"""The one loop that runs every stage."""

import logging
import math
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from .data.examples import Batch
from .data.schedule import Schedule
from .recipe import STAGES, StageSettings
from .run.checkpoints import Checkpoints, TrainingState
from .run.folder import RunFolder
from .run.stopping import Interrupted
from .stages.stage import Stage

logger = logging.getLogger(__name__)

STEPS_PER_LOG = 20


@dataclass(frozen=True)
class LoopOptions:
    """Settings that may change between the launches of one run."""

    gradient_accumulation_steps: int = 1
    checkpoint_steps: int = 100
    keep_checkpoints: int = 2


def seed_from(*numbers: int) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])


def make_optimizer(
    parameters: list[nn.Parameter], settings: StageSettings, rates: Mapping[Tensor, float]
) -> torch.optim.Optimizer:
    groups = [
        {
            "params": [weight for weight in parameters if (weight.ndim > 1, rates.get(weight, 1)) == (decays, rate)],
            "weight_decay": settings.weight_decay * decays,
            "rate": rate,
        }
        for rate in dict.fromkeys((1, *rates.values()))
        for decays in (True, False)
    ]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.learning_rate, momentum=0.9)
    return torch.optim.AdamW(groups, settings.learning_rate, betas=(0.9, 0.98), fused=True)


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, so that the loop can finish its step and save."""
    received: list[int] = []
    earlier = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


class Loop:
    """Trains one stage. `on_best` is called on the main process whenever the model is the best so far."""

    def __init__(
        self, stage: Stage, folder: RunFolder, options: LoopOptions, on_best: Callable[[dict[str, Any]], None]
    ) -> None:
        self.stage, self.folder, self.options, self.on_best = stage, folder, options, on_best
        self.settings, self.processes = stage.settings, stage.bench.processes
        self.seed = seed_from(stage.bench.recipe.seed, STAGES.index(stage.name))
        self.schedule = Schedule(stage.examples, stage.phases(), self.settings, self.seed)
        self.steps = len(self.schedule)

        learning = {parameter for network in stage.networks() for parameter in network.parameters()}
        parameters = {name: parameter for name, parameter in stage.model.named_parameters() if parameter in learning}
        self.state = TrainingState(parameters, make_optimizer(list(parameters.values()), self.settings, stage.rates()))
        self.checkpoints = Checkpoints(folder.checkpoints, stage.name, options.keep_checkpoints)
        last_steps = {entry["stage"]: entry["step"] for entry in folder.read_metrics() if entry["stage"] != stage.name}
        self.earlier_steps = sum(last_steps.values())
        self.unlogged: list[tuple[int, dict[str, float]]] = []
        self.reader = ThreadPoolExecutor(1)
        self.readings: dict[int, Future[list[Batch]]] = {}

    def run(self, start_counts: bool) -> None:
        """Train to the stage's end. With `start_counts`, the model as it comes competes for best too."""
        self.checkpoints.restore(self.state)
        progress = self.state.progress
        if len(set(self.processes.gather([progress.step]))) > 1:
            raise ValueError(f"the processes see different checkpoints: {self.folder.path} must be on a shared disk")
        if self.processes.is_main:
            self.folder.rewind_metrics(self.stage.name, progress.step)
        self.stage.prepare(self.checkpoints.scratch)
        if progress.step == 0 and start_counts:
            self.validate()

        hidden = None if self.processes.is_main else True
        steps = range(progress.step, self.steps)
        bar = tqdm(steps, self.stage.name, self.steps, initial=progress.step, unit="step", disable=hidden)
        with deferred_signals() as signals, bar:
            for step in bar:
                if self.has_stalled():
                    logger.info("%s: ending after step %d, since it has stopped gaining", self.stage.name, step)
                    break
                began = time.perf_counter()
                stopping = self.train_step(step, signals)
                progress.step, progress.seconds = step + 1, progress.seconds + time.perf_counter() - began

                validating = self.validations_by(step + 1) > self.validations_by(step)
                if validating or stopping or progress.step % STEPS_PER_LOG == 0:
                    bar.set_postfix(self.log_training())
                if validating:
                    self.validate()
                if self.processes.is_main and (stopping or progress.step % self.options.checkpoint_steps == 0):
                    self.checkpoints.save(self.state)
                if stopping:
                    self.stop()
            if any(self.processes.gather([bool(signals)])):  # one that came after the last step
                if self.processes.is_main:
                    self.checkpoints.save(self.state)
                self.stop()

    def validations_by(self, step: int) -> int:
        return step * min(self.settings.validations, self.steps) // self.steps

    def has_stalled(self) -> bool:
        progress = self.state.progress
        idle = self.validations_by(progress.step) - self.validations_by(progress.best_step)
        return idle >= (self.settings.patience or math.inf)

    def stop(self) -> None:
        self.processes.wait()
        raise Interrupted(f"{self.stage.name}: saved after step {self.state.progress.step}; the same command resumes")

    def read(self, step: int, generator: torch.Generator | None = None) -> Iterator[Batch]:
        """This process's share of a step, in the parts whose gradients are accumulated."""
        share = self.schedule[step].examples[self.processes.rank :: self.processes.count]
        for part in filter(len, np.array_split(share, self.options.gradient_accumulation_steps)):
            yield self.stage.batch(part, generator)

    def read_ahead(self, step: int) -> list[Batch]:
        """Like `read`, and a thread starts on the next step, for which an accelerator would otherwise wait."""
        self.readings = {
            ahead: self.readings.get(ahead)
            or self.reader.submit(list, self.read(ahead, torch.Generator().manual_seed(self.seed_of(ahead))))
            for ahead in range(step, min(step + 2, self.steps))
        }
        return self.readings[step].result()

    def seed_of(self, step: int) -> int:
        return seed_from(self.seed, step, self.processes.rank)

    def train_step(self, step: int, signals: list[int]) -> bool:
        """One update. Returns whether any process has been asked to stop."""
        stage, processes = self.stage, self.processes
        examples, learning_rate, _, opens_phase = self.schedule[step]
        if opens_phase:
            self.state.optimizer.state.clear()
        torch.manual_seed(self.seed_of(step))
        stage.model.requires_grad_(False).zero_grad()
        learning = [
            parameter for network in stage.networks(step) for parameter in network.requires_grad_().parameters()
        ]

        total = torch.zeros((), device=processes.device)
        for part in self.read(step) if processes.device.type == "cpu" else self.read_ahead(step):
            stage.model.train()
            losses = stage.losses(part.to(processes.device), step)
            while True:
                with processes.accelerator.autocast():
                    loss = next(losses, None)
                if loss is None:
                    break
                (loss.value * loss.photos / len(examples)).backward()
                total += loss.value.detach()
                figures = {"loss": loss.value} | loss.figures
                self.unlogged.append((loss.photos, {name: value.item() for name, value in figures.items()}))

        gradients = []
        for parameter in learning:
            parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            gradients.append(parameter.grad)
        stage.mask_gradients()
        stopping = torch.tensor(float(len(signals)), device=processes.device)
        processes.add_up([*gradients, total, stopping])
        norm = torch.stack([gradient.flatten().dot(gradient.flatten()) for gradient in gradients]).sum().sqrt()
        if norm > (limit := self.settings.max_gradient_norm or math.inf):
            nn.utils.clip_grads_with_norm_(learning, limit, norm)
        if not (total + norm).isfinite():
            raise ValueError(
                f"{stage.name}: the loss or its gradient is not finite at step {step + 1}. The checkpoints are from "
                f"before it; a lower {stage.name}.learning_rate usually helps"
            )
        for group in self.state.optimizer.param_groups:
            group["lr"] = learning_rate * group["rate"]
        self.state.optimizer.step()
        return bool(stopping)

    @torch.no_grad()
    def validate(self) -> None:
        self.stage.model.eval()
        scores = self.stage.validate()
        self.log("validation", scores)
        shown = ", ".join(f"{name} {value:.4g}" for name, value in scores.items() if isinstance(value, float))
        logger.info("%s, step %d of %d: %s", self.stage.name, self.state.progress.step, self.steps, shown)
        for paragraph in scores.get("samples", [])[:1]:
            logger.info("  %s", paragraph)
        if self.stage.is_better(scores, self.state.progress.best_scores):
            self.state.keep_as_best(scores)
            if self.processes.is_main:
                self.on_best(scores)

    def log_training(self) -> dict[str, float]:
        sizes, figures = zip(*self.processes.gather(self.unlogged), strict=True)
        self.unlogged = []
        means = {name: float(np.average([part[name] for part in figures], weights=sizes)) for name in figures[0]}
        self.log("train", means | {"learning_rate": self.state.optimizer.param_groups[0]["lr"]})
        return means

    def log(self, split: str, figures: dict[str, Any]) -> None:
        if not self.processes.is_main:
            return
        name, progress = self.stage.name, self.state.progress
        epoch = self.schedule[progress.step - 1].epoch if progress.step else 0.0
        self.folder.append_metrics(
            {"stage": name, "split": split, "step": progress.step, "epoch": epoch, "seconds": progress.seconds}
            | figures
        )
        # Some trackers drop a step that is lower than one they have seen, so the count goes on across stages.
        self.processes.accelerator.log(
            {
                f"{name}/{split}_{key}": "\n\n".join(value) if isinstance(value, list) else value
                for key, value in figures.items()
            },
            step=self.earlier_steps + progress.step,
        )
