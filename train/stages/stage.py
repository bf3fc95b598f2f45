"""What the loop needs of a stage, and the first stage: pretraining."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from dhpv.modeling_dhpv import DHPVModel
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.scoring import score
from dhpv.train.data.examples import Batch, Examples
from dhpv.train.data.imagined_regions import ImaginedRegions
from dhpv.train.data.schedule import Phase
from dhpv.train.recipe import Recipe, StageName
from dhpv.train.run.processes import Processes

VALIDATION_BATCH = 64


@dataclass
class Workbench:
    """What all stages of a run share."""

    recipe: Recipe
    processor: DHPVProcessor
    train: Examples
    validation: Examples
    processes: Processes

    @cached_property
    def imagined(self) -> ImaginedRegions:
        return ImaginedRegions(self.train, len(self.processor.tokens))

    @property
    def contrast(self) -> Examples:
        """The paragraphs that validation sets a photo's own against. A single photo has none in its own split."""
        return self.validation if len(self.validation.split.references) > 1 else self.train

    def for_each_validation_photo(self, measure: Callable[[Batch], list[Any]]) -> list[Any]:
        """`measure` of all validation batches, joined. The batches are the same for any number of processes."""
        photos = self.validation.one_a_photo
        batches = [photos[start : start + VALIDATION_BATCH] for start in range(0, len(photos), VALIDATION_BATCH)]
        results = self.processes.map(
            lambda examples: measure(self.validation.batch(examples).to(self.processes.device)), batches
        )
        return [result for batch in results for result in batch]

    def describe_validation(self, model: DHPVModel) -> tuple[list[str], list[list[str]]]:
        """Each validation photo's paragraph, by the model's own generation config, and its references."""
        paragraphs = self.for_each_validation_photo(
            lambda batch: self.processor.batch_decode(model.generate(**batch.photos))
        )
        rows = self.validation.rows[self.validation.one_a_photo]
        return paragraphs, [self.validation.split.references[row] for row in rows]

    def score_policy(self, model: DHPVModel) -> dict[str, Any]:
        paragraphs, references = self.describe_validation(model)
        scores: dict[str, Any] = score(paragraphs, references, corpus=self.contrast.split.corpus)
        words = float(np.mean([len(paragraph.split()) for paragraph in paragraphs]))
        return scores | {"words": words, "samples": paragraphs[:3]}


class Stage(ABC):
    name: ClassVar[StageName]
    selects_by: ClassVar[str] = "cider"
    trains_policy: ClassVar[bool] = True

    def __init__(self, model: DHPVModel, bench: Workbench) -> None:
        self.model, self.bench = model, bench
        self.settings = getattr(bench.recipe, self.name)
        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = self.settings.dropout
        model.standardizer.dropout.p = self.settings.region_dropout

    def networks(self, step: int | None = None) -> list[nn.Module]:
        """The networks that learn in that step, or in any."""
        return [self.model.manager, self.model.worker]

    def phases(self) -> list[Phase]:
        return [Phase(self.settings.epochs, self.settings.text_only, self.settings.learning_rate)]

    @abstractmethod
    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss and the figures to log, each a mean over the batch's photos."""

    def validate(self) -> dict[str, Any]:
        return self.bench.score_policy(self.model)

    @property
    def imagines(self) -> bool:
        return bool(self.settings.text_only and len(self.bench.train.text_only))

    def batch(self, examples: np.ndarray) -> Batch:
        return (self.bench.imagined if self.imagines else self.bench.train).batch(examples)


class Pretrain(Stage):
    """Eq. 17."""

    name = "pretrain"

    def __init__(self, model: DHPVModel, bench: Workbench) -> None:
        super().__init__(model, bench)
        model.config.update(
            {key: getattr(self.settings, key) for key in ("stop_loss_weight", "dropout", "region_dropout")}
        )

    def phases(self) -> list[Phase]:
        """Imagined regions teach English better than they teach seeing, so the real ones have the last word."""
        photos_alone = Phase(self.settings.photo_epochs, 0, self.settings.learning_rate / 2)
        return super().phases() + [photos_alone] * self.imagines

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        return self.model(**batch.labelled).loss, {}

    def validate(self) -> dict[str, Any]:
        def word_losses(batch: Batch) -> list[list[float]]:
            log_probs = self.model(**batch.labelled).word_log_probs
            return torch.stack([-log_probs.sum(1), batch.input_ids.count_nonzero(1)], dim=1).tolist()

        loss, tokens = np.sum(self.bench.for_each_validation_photo(word_losses), axis=0)
        return {"perplexity": float(np.exp(loss / tokens))} | super().validate()
