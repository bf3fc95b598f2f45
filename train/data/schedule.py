"""Which examples each step of a stage trains on, and at what rate. Both follow from the seed and the step alone."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dhpv.train.recipe import StageSettings

from .examples import Examples

WARM_UP_SHARE = 0.03
DECAY, EPOCHS_PER_DECAY = 0.8, 3


class Phase(NamedTuple):
    """A stretch of a stage with its own mix of data, a fresh optimizer and its own rise and fall of the rate."""

    epochs: float
    text_only: float
    learning_rate: float


class Step(NamedTuple):
    examples: np.ndarray
    learning_rate: float
    epoch: float  # how many are done after this step
    opens_phase: bool


class Schedule:
    def __init__(self, examples: Examples, phases: Sequence[Phase], settings: StageSettings, seed: int) -> None:
        self.examples, self.settings = examples, settings
        self._epoch = lru_cache(1)(lambda number, text_only: examples.epoch(number, text_only, seed))
        ends = np.cumsum([0, *(math.ceil(phase.epochs * self._steps_per_epoch(phase)) for phase in phases)])
        if settings.max_steps and ends[-1] > settings.max_steps:  # each phase keeps its share
            ends = ends * settings.max_steps // ends[-1]
        self.phases = list(zip(phases, np.diff(ends).tolist(), strict=True))

    def __len__(self) -> int:
        return sum(steps for _, steps in self.phases)

    def __getitem__(self, step: int) -> Step:
        earlier_epochs = 0
        for phase, steps in self.phases:
            if step < steps:
                return self._step(phase, step, steps, earlier_epochs)
            step -= steps
            earlier_epochs += math.ceil(steps / self._steps_per_epoch(phase))
        raise IndexError(step)

    def _step(self, phase: Phase, step: int, steps: int, earlier_epochs: int) -> Step:
        size = self.settings.batch_size
        epoch, place = divmod(step, self._steps_per_epoch(phase))
        examples = self._epoch(earlier_epochs + epoch, phase.text_only)[place * size :][:size]
        if self.settings.schedule == "stepped":
            rate = phase.learning_rate * DECAY ** (epoch // EPOCHS_PER_DECAY)
        else:
            rate = phase.learning_rate * min(1, (step + 1) / (WARM_UP_SHARE * steps)) * (1 - step / steps)
        return Step(examples, rate, earlier_epochs + (step + 1) / self._steps_per_epoch(phase), step == 0)

    def _steps_per_epoch(self, phase: Phase) -> int:
        return math.ceil(self.examples.epoch_size(phase.text_only) / self.settings.batch_size)
