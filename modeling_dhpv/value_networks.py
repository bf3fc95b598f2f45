"""The networks that judge how well a text fits a photo: word and sentence values (Eq. 7-10), retrieval (Eq. 15)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_dhpv import DHPVConfig
from .recurrence import Recurrence
from .token_layout import PAD, sentence_mask, spread
from .worker import WordEmbedding

# The value of a photo's own text; a stranger's is worth down to minus this much.
MATCH_VALUE = 0.1


def last_steps(mask: Tensor) -> Tensor:
    """Where each sequence's last step lies in `padded[mask]`."""
    return mask.sum(1).cumsum(0) - 1


class ValueLSTM(nn.Module):
    """Reads v̄ and then a sequence, and values each prefix."""

    def __init__(self, input_size: int, config: DHPVConfig) -> None:
        super().__init__()
        size = config.value_size
        self.photo = nn.Linear(config.region_size, size)
        self.photo_gates = nn.Linear(size, 4 * size)
        self.input_gates = nn.Linear(input_size, 4 * size)
        self.lstm = Recurrence(size)
        self.head = nn.Sequential(nn.Linear(2 * size, size), nn.ReLU(), nn.Linear(size, 1))

    def forward(self, mean_features: Tensor, gates: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden states (steps, value_size) and values (steps,) for the `gates` of `inputs[mask]`."""
        photo = self.photo(mean_features)
        with_photo = functional.pad(mask, (1, 0), value=True)
        is_input = functional.pad(mask, (1, 0))[with_photo]
        all_gates = spread(gates, is_input).index_put((~is_input,), self.photo_gates(photo))
        hidden = self.lstm(all_gates, with_photo)[is_input]
        # The product with the photo hands the head the match that an LSTM is slow to work out for itself.
        match = hidden * photo.index_select(0, mask.nonzero()[:, 0])
        return hidden, MATCH_VALUE * self.head(torch.cat([hidden, match], dim=1))[:, 0].float()


class ValueNetwork(nn.Module):
    def __init__(self, config: DHPVConfig) -> None:
        super().__init__()
        self.embedding = WordEmbedding(config)
        self.words = ValueLSTM(config.embedding_size, config)
        self.sentences = ValueLSTM(config.value_size, config)

    def forward(self, mean_features: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 7-10, for each paragraph of `grid` and its photo's `mean_features` (paragraphs, region_size).

        Returns the word values, shaped like the grid, and the sentence values (paragraphs, sentences).
        """
        present = sentence_mask(grid)
        mask = grid[present] != PAD
        gates = self.embedding.project(grid[grid != PAD], self.words.input_gates)
        hidden, word_values = self.words(mean_features[present.nonzero()[:, 0]], gates, mask)
        _, sentence_values = self.sentences(
            mean_features, self.sentences.input_gates(hidden[last_steps(mask)]), present
        )
        return spread(word_values, grid != PAD), spread(sentence_values, present)

    def paragraph_values(self, mean_features: Tensor, grid: Tensor) -> Tensor:
        """The sentence value after each paragraph's last sentence: (paragraphs,)."""
        _, values = self(mean_features, grid)
        return values.gather(1, sentence_mask(grid).sum(1, keepdim=True) - 1)[:, 0]


class Retrieval(nn.Module):
    def __init__(self, config: DHPVConfig) -> None:
        super().__init__()
        size = config.value_size
        self.embedding = WordEmbedding(config)
        self.input_gates = nn.Linear(config.embedding_size, 4 * size)
        self.lstm = Recurrence(size)
        self.photo = nn.Linear(config.region_size, size)
        self.sentence = nn.Linear(size, size)

    def forward(self, mean_features: Tensor, grid: Tensor) -> Tensor:
        """Eq. 15: the cosine of each sentence of `grid` with its paragraph's photo, (paragraphs, sentences)."""
        present = sentence_mask(grid)
        mask = grid[present] != PAD
        hidden = self.lstm(self.embedding.project(grid[grid != PAD], self.input_gates), mask)
        photos = self.photo(mean_features)[present.nonzero()[:, 0]]
        return spread(functional.cosine_similarity(photos, self.sentence(hidden[last_steps(mask)])).float(), present)
