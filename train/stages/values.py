"""The stages that train the judges: the retrieval model (Eq. 15 and 16), then the value networks (Eq. 7-10)."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from dhpv.manager import masked_mean
from dhpv.modeling_dhpv import DHPVModel
from dhpv.token_layout import PAD, sentence_mask, to_grid
from dhpv.train.data.examples import Batch
from dhpv.train.recipe import RetrievalSettings
from dhpv.train.run.models import rebuilt
from dhpv.value_networks import MATCH_VALUE

from .stage import Stage, Workbench


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of each row of `values` over the entries that `mask` keeps: (rows,)."""
    return (values * mask).flatten(1).sum(1) / mask.flatten(1).sum(1)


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


class Judge(Stage):
    """Learns to tell a photo's own paragraph from a stranger's, and is selected by how often it does."""

    selects_by = "ranking_accuracy"
    trains_policy = False
    network: ClassVar[str]

    def __init__(self, model: DHPVModel, bench: Workbench) -> None:
        if getattr(model, self.network) is None:
            has_judge = model.config.has_retrieval or model.config.has_value_network
            size = model.config.value_size if has_judge else bench.recipe.value_size
            model = rebuilt(model, **{f"has_{self.network}": True}, value_size=size)
        super().__init__(model, bench)

    def networks(self, step: int | None = None) -> list[nn.Module]:
        return [self.model.require(self.network)]

    @abstractmethod
    def paragraph_scores(self, mean_features: Tensor, grid: Tensor) -> Tensor: ...

    def pairs(self, batch: Batch, strangers: Tensor) -> tuple[Tensor, Tensor]:
        """Mean features and a grid, for the photos with their own paragraphs and then with the strangers'."""
        mean_features = masked_mean(*self.model.standardize(batch.region_features, batch.region_mask))
        ids = nn.utils.rnn.pad_sequence([*batch.input_ids, *strangers], batch_first=True)
        return mean_features.repeat(2, 1), to_grid(ids)

    def validate(self) -> dict[str, Any]:
        def own_wins(batch: Batch) -> list[bool]:
            always_the_same = torch.Generator().manual_seed(int(batch.rows[0]))
            strangers = self.bench.contrast.strangers(batch.rows, always_the_same)
            own, other = self.paragraph_scores(*self.pairs(batch, strangers)).chunk(2)
            return (own > other).tolist()

        return {"ranking_accuracy": float(np.mean(self.bench.for_each_validation_photo(own_wins)))}


class RetrievalStage(Judge):
    name = network = "retrieval"
    settings: RetrievalSettings

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        mean_features, grid = self.pairs(batch, self.bench.train.strangers(batch.rows))
        own, other = self.model.require("retrieval")(mean_features, grid).chunk(2)
        own_mask, other_mask = sentence_mask(grid).chunk(2)
        return retrieval_loss(own, own_mask, other, other_mask, self.settings.negatives, self.settings.margin), {}

    def paragraph_scores(self, mean_features: Tensor, grid: Tensor) -> Tensor:
        return mean_where(self.model.require("retrieval")(mean_features, grid), sentence_mask(grid))


class ValueNetworks(Judge):
    name = "value_networks"
    network = "value_network"

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        mean_features, grid = self.pairs(batch, self.bench.train.strangers(batch.rows))
        word_values, sentence_values = self.model.require("value_network")(mean_features, grid)

        # In units of MATCH_VALUE: 1 for the photo's own text. A stranger's paragraph is worth -1, but a sentence of
        # it may well fit, and is worth its Sim.
        photos = len(batch.rows)
        with torch.no_grad():
            similarity = self.model.require("retrieval").eval()(mean_features[photos:], grid[photos:])
        ones = torch.ones_like(similarity)
        word_errors = word_values / MATCH_VALUE - torch.cat([ones, similarity])[..., None]
        sentence_errors = sentence_values / MATCH_VALUE - torch.cat([ones, -ones])
        word_loss = mean_where(word_errors**2, grid != PAD).mean()
        sentence_loss = mean_where(sentence_errors**2, sentence_mask(grid)).mean()
        return word_loss + sentence_loss, {"word_loss": word_loss, "sentence_loss": sentence_loss}

    def paragraph_scores(self, mean_features: Tensor, grid: Tensor) -> Tensor:
        return self.model.require("value_network").paragraph_values(mean_features, grid)
