"""What the loop needs of a stage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Generator, Tensor, nn

from dhpv.modeling_dhpv import DHPVModel
from dhpv.train.data.examples import Batch, Examples
from dhpv.train.data.schedule import Phase
from dhpv.train.recipe import StageName

from .workbench import Workbench

LOWER_IS_BETTER = ("perplexity", "loss")


class Loss(NamedTuple):
    """Of one backward pass. The loss and the figures to log are means over its photos."""

    photos: int
    value: Tensor
    figures: dict[str, Tensor]


class Stage(ABC):
    name: ClassVar[StageName]
    objective: ClassVar[str]  # the validation figure that stands for what the stage optimises
    trains_policy: ClassVar[bool] = True

    def __init__(self, model: DHPVModel, bench: Workbench) -> None:
        self.model, self.bench = model, bench
        self.settings = getattr(bench.recipe, self.name)

    @property
    def measure(self) -> str:
        return self.objective if self.settings.select_by in ("objective", "last") else self.settings.select_by

    def is_better(self, scores: dict[str, Any], best: dict[str, Any]) -> bool:
        if not best or self.settings.select_by == "last":
            return True
        sign = -1 if self.measure in LOWER_IS_BETTER else 1
        return sign * scores[self.measure] > sign * best[self.measure]

    def prepare(self, scratch: Path) -> None:  # noqa: B027
        """Work that comes before the first step. Its files may lie in `scratch` until the stage is finished."""

    def networks(self, step: int | None = None) -> list[nn.Module]:
        """The networks that learn in that step, or in any."""
        return [self.model.manager, self.model.worker]

    @property
    def examples(self) -> Examples:
        return self.bench.train

    def phases(self) -> list[Phase]:
        return [Phase(self.settings.epochs, self.settings.text_only, self.settings.learning_rate)]

    @abstractmethod
    def losses(self, batch: Batch, step: int) -> Iterator[Loss]:
        """One for each of `passes(batch)`, computed only when it is asked for."""

    def rates(self) -> dict[Tensor, float]:
        """The weights that learn at a multiple of the stage's rate."""
        return {}

    def mask_gradients(self) -> None:  # noqa: B027
        """Zero the gradients of any parts of a weight that should not learn."""

    def passes(self, batch: Batch) -> list[slice]:
        size = self.settings.photos_per_pass or len(batch.rows)
        return [slice(start, min(start + size, len(batch.rows))) for start in range(0, len(batch.rows), size)]

    @abstractmethod
    def validate(self) -> dict[str, Any]: ...

    @property
    def imagines(self) -> bool:
        return bool(self.settings.text_only and len(self.examples.text_only))

    def batch(self, examples: np.ndarray, generator: Generator | None) -> Batch:
        return self.bench.imagined.batch(examples, generator) if self.imagines else self.bench.train.batch(examples)


class SupervisedStage(Stage):
    """A stage in which the photos of a batch have nothing to do with each other."""

    @abstractmethod
    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]: ...

    def losses(self, batch: Batch, step: int) -> Iterator[Loss]:
        for part in map(batch.select, self.passes(batch)):
            yield Loss(len(part.rows), *self.loss(part, step))
