"""The stages that train the retrieval model (Eq. 15 and 16), and then the value networks on it (Eq. 7-10)."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from dhpv.token_layout import PAD, sentence_mask, to_grid
from dhpv.train.data.examples import Batch
from dhpv.train.recipe import RetrievalSettings
from dhpv.value_networks import Reading

from .stage import SupervisedStage


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of each row of `values` over the entries that `mask` keeps: (rows,)."""
    return (values * mask).flatten(1).sum(1) / mask.flatten(1).sum(1)


def own_and_other(pairs: Tensor) -> tuple[Tensor, Tensor]:
    return pairs[::2], pairs[1::2]


def retrieval_loss(
    own: Tensor, own_mask: Tensor, other: Tensor, other_mask: Tensor, negatives: str, margin: float
) -> Tensor:
    """Eq. 16 for the Sim (photos, sentences) of a photo's own sentences and a stranger's.

    Where the paper draws one sentence at random, this takes the mean over all of them.
    """
    if negatives != "random":
        sign = 1 if negatives == "most_similar" else -1
        chosen = (sign * other).masked_fill(~other_mask, -torch.inf).argmax(1, keepdim=True)
        other, other_mask = other.gather(1, chosen), other_mask.gather(1, chosen)
    hinges = (margin - own[:, :, None] + other[:, None]).relu()
    return mean_where(hinges, own_mask[:, :, None] & other_mask[:, None]).mean()


class Contrast(SupervisedStage):
    """Learns to tell a photo's own paragraph from a stranger's, and is selected by how often it does."""

    objective = "ranking_accuracy"
    trains_policy = False
    network: ClassVar[str]

    def networks(self, step: int | None = None) -> list[nn.Module]:
        return [self.model.require(self.network)]

    @abstractmethod
    def paragraph_scores(self, reading: Reading) -> Tensor: ...

    @torch.no_grad()
    def pairs(self, batch: Batch, strangers: Tensor) -> Reading:
        """Each photo with its own paragraph and then with a stranger's, which `own_and_other` takes apart."""
        lines = [line for pair in zip(batch.input_ids, strangers, strict=True) for line in pair]
        scene = self.model.see(batch.region_features, batch.region_mask)
        return self.model.read(scene, to_grid(nn.utils.rnn.pad_sequence(lines, True, PAD)))

    def validate(self) -> dict[str, Any]:
        def own_wins(batch: Batch) -> list[bool]:
            always_the_same = torch.Generator().manual_seed(int(batch.rows[0]))
            strangers = self.bench.contrast.strangers(batch.rows, always_the_same)
            own, other = own_and_other(self.paragraph_scores(self.pairs(batch, strangers)))
            return (own > other).tolist()

        return {"ranking_accuracy": float(np.mean(self.bench.for_each_validation_photo(own_wins)))}


class RetrievalStage(Contrast):
    name = network = "retrieval"
    settings: RetrievalSettings

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        reading = self.pairs(batch, self.bench.train.strangers(batch.rows))
        own, other = own_and_other(self.model.require("retrieval")(reading))
        own_mask, other_mask = own_and_other(sentence_mask(reading.grid))
        return retrieval_loss(own, own_mask, other, other_mask, self.settings.negatives, self.settings.margin), {}

    def paragraph_scores(self, reading: Reading) -> Tensor:
        return mean_where(self.model.require("retrieval")(reading), sentence_mask(reading.grid))


class ValueNetworks(Contrast):
    name = "value_networks"
    network = "value_network"

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        reading = self.pairs(batch, self.bench.train.strangers(batch.rows))
        grid, (word_values, sentence_values) = reading.grid, self.model.require("value_network").outputs(reading)

        # In units of MATCH_VALUE: 1 for the photo's own text. A stranger's paragraph is worth -1, but a sentence of
        # it may well fit, and is worth its Sim.
        is_own = (torch.arange(len(grid), device=grid.device) % 2 == 0)[:, None]
        with torch.no_grad():
            similarity = self.model.require("retrieval").eval()(reading)
        word_errors = word_values - similarity.masked_fill(is_own, 1)[..., None]
        sentence_errors = sentence_values - torch.where(is_own, 1, -1)
        word_loss = mean_where(word_errors**2, grid != PAD).mean()
        sentence_loss = mean_where(sentence_errors**2, sentence_mask(grid)).mean()
        return word_loss + sentence_loss, {"word_loss": word_loss, "sentence_loss": sentence_loss}

    def paragraph_scores(self, reading: Reading) -> Tensor:
        return self.model.require("value_network").paragraph_values(reading)
