"""What all stages of a run share: the data, the processor, the judge and the way to validate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dhpv.modeling_dhpv import DHPVModel
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.scoring import score, tokenize
from dhpv.scoring.judge import Judge
from dhpv.token_layout import PAD
from dhpv.train.credit.metric import UserMetric
from dhpv.train.credit.truth import Truth
from dhpv.train.data.examples import Batch, Examples, differ
from dhpv.train.data.imagined_regions import ImaginedRegions
from dhpv.train.recipe import Recipe
from dhpv.train.run.processes import Processes

VALIDATION_BATCH = 64


@dataclass
class Workbench:
    recipe: Recipe
    processor: DHPVProcessor
    train: Examples
    validation: Examples
    processes: Processes
    user_metrics: Mapping[str, UserMetric] = field(default_factory=dict)
    known_tokens: int = 0  # how many of the processor's came with the checkpoint that the run started from

    @cached_property
    def imagined(self) -> ImaginedRegions:
        return ImaginedRegions(self.train, len(self.processor.tokens))

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.recipe.judge, self.processes.device)

    def truth(self, examples: Examples) -> Truth:
        assert examples.split.judged is not None
        return Truth(self.judge, examples.split.judged, self.processor)

    @cached_property
    def contrast(self) -> Examples:
        """The paragraphs that validation sets a photo's own against. A handful of photos may have no others."""
        return self.validation if differ(self.validation.split.references) else self.train

    def for_each_validation_photo(self, measure: Callable[[Batch], list[Any]], bare: bool = False) -> list[Any]:
        """`measure` of all validation batches, joined. The batches are the same for any number of processes.

        `bare` includes the photos that have no paragraph.
        """
        photos = self.validation.every_photo if bare else self.validation.one_a_photo
        batches = [photos[start : start + VALIDATION_BATCH] for start in range(0, len(photos), VALIDATION_BATCH)]
        results = self.processes.map(
            lambda examples: measure(self.validation.batch(examples).to(self.processes.device)), batches
        )
        return [result for batch in results for result in batch]

    def describe_validation(self, model: DHPVModel) -> tuple[Tensor, Tensor]:
        """Each validation photo's paragraph as ids, by the model's own generation config, and its row."""
        written = self.for_each_validation_photo(lambda batch: model.generate(**batch.photos).tolist(), bare=True)  # type: ignore[union-attr]
        rows = self.validation.rows[self.validation.every_photo]
        return pad_sequence(list(map(torch.tensor, written)), True, PAD), torch.from_numpy(rows)

    def score_paragraphs(self, ids: Tensor, rows: Tensor) -> dict[str, Any]:
        paragraphs, references = self.processor.batch_decode(ids), self.validation.split.references
        pairs = [(text, references[row]) for text, row in zip(paragraphs, rows, strict=True) if references[row]]
        scores: dict[str, Any] = {}
        if pairs:
            texts, given = zip(*pairs, strict=True)
            scores = score(texts, given, corpus=self.contrast.split.corpus)
        words = float(np.mean([len(tokenize(paragraph)) for paragraph in paragraphs]))
        return scores | {"words": words, "samples": paragraphs[:3]}

    def score_policy(self, model: DHPVModel) -> dict[str, Any]:
        return self.score_paragraphs(*self.describe_validation(model))
