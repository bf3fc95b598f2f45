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
        self.examples, self.phases, self.settings = examples, phases, settings
        self._epoch = lru_cache(1)(lambda number, text_only: examples.epoch(number, text_only, seed))

    def __len__(self) -> int:
        return sum(map(self._steps, self.phases))

    def __getitem__(self, step: int) -> Step:
        earlier_epochs = 0
        for phase in self.phases:
            if step < self._steps(phase):
                return self._step(phase, step, earlier_epochs)
            step -= self._steps(phase)
            earlier_epochs += math.ceil(phase.epochs)
        raise IndexError(step)

    def _step(self, phase: Phase, step: int, earlier_epochs: int) -> Step:
        size, steps = self.settings.batch_size, self._steps(phase)
        epoch, place = divmod(step, self._steps_per_epoch(phase))
        examples = self._epoch(earlier_epochs + epoch, phase.text_only)[place * size :][:size]
        if self.settings.schedule == "stepped":
            rate = phase.learning_rate * DECAY ** (epoch // EPOCHS_PER_DECAY)
        else:
            rate = phase.learning_rate * min(1, (step + 1) / (WARM_UP_SHARE * steps)) * (1 - step / steps)
        return Step(examples, rate, earlier_epochs + (step + 1) / self._steps_per_epoch(phase), step == 0)

    def _steps_per_epoch(self, phase: Phase) -> int:
        return math.ceil(self.examples.epoch_size(phase.text_only) / self.settings.batch_size)

    def _steps(self, phase: Phase) -> int:
        return math.ceil(phase.epochs * self._steps_per_epoch(phase))
