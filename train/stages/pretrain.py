"""The first stage: cross-entropy on the reference paragraphs (Eq. 17)."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dhpv.token_layout import PAD
from dhpv.train.data.examples import Batch
from dhpv.train.data.schedule import Phase
from dhpv.worker_lstm import LSTMWorker

from .stage import SupervisedStage

MOST_SURPRISE = 700  # a token, past which a diverged model's perplexity would overflow


class Pretrain(SupervisedStage):
    name = "pretrain"
    objective = "perplexity"

    def phases(self) -> list[Phase]:
        """Imagined regions teach English better than they teach seeing, so the real ones have the last word."""
        photos_alone = Phase(self.settings.photo_epochs, 0, self.settings.learning_rate / 2)
        return super().phases() + [photos_alone] * self.imagines

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        return self.model(**batch.labelled).loss, {}

    def rates(self) -> dict[Tensor, float]:
        worker, rate = self.model.worker, self.settings.new_word_rate
        if not (rate and isinstance(worker, LSTMWorker)):
            return {}
        return dict.fromkeys((worker.embedding.weight, worker.output.weight, worker.output.bias), rate)

    def mask_gradients(self) -> None:
        """Adam would push down each word that a few dozen texts lack at its full rate, until only theirs are left."""
        for words in self.rates():
            assert words.grad is not None
            words.grad[: self.bench.known_tokens] = 0

    def validate(self) -> dict[str, Any]:
        def surprises(batch: Batch) -> Tensor:
            """Where a text ends counts too, or a model that has the words of a caption but runs on could be best."""
            output = self.model(**batch.labelled, output_logits=False)
            goes_on = functional.pad(output.sentence_mask, (-1, 1))
            stops = functional.logsigmoid(output.stop_logits.float().where(~goes_on, -output.stop_logits))
            return -output.word_log_probs.sum(1) - (stops * output.sentence_mask).sum(1)

        def losses(batch: Batch) -> list[list[float]]:
            totals = torch.cat([surprises(batch.select(part)) for part in self.passes(batch)])
            return torch.stack([totals, (batch.input_ids != PAD).sum(1)], dim=1).tolist()

        loss, tokens = np.sum(self.bench.for_each_validation_photo(losses), axis=0)
        return {"perplexity": math.exp(min(loss / tokens, MOST_SURPRISE))} | self.bench.score_policy(self.model)
