"""The networks that judge how well a text fits a photo: word and sentence values (Eq. 7-10), retrieval (Eq. 15)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_dhpv import DHPVConfig
from .layers import Dropout
from .recurrence import Recurrence
from .token_layout import PAD, sentence_mask, spread
from .worker_lstm import WordEmbedding

# The value of a photo's own text; a stranger's is worth down to minus this much.
MATCH_VALUE = 0.1

# Beside its state, a word's cues are its own log-probability and that of the likeliest word in its place.
CERTAINTIES = 2


class Reading(NamedTuple):
    """Paragraphs as the value networks see them."""

    grid: Tensor  # (paragraphs, sentences, words)
    mean_features: Tensor  # of each one's photo: (paragraphs, region_size)
    cues: Tensor | None  # the Worker's, for each of `grid[grid != PAD]`: (tokens, state_size + CERTAINTIES)


class CueReader(nn.Module):
    """Takes the place of the words' embeddings."""

    def __init__(self, state_size: int, config: DHPVConfig) -> None:
        super().__init__()
        self.states = nn.Linear(state_size, config.value_size)
        self.certainties = nn.Linear(CERTAINTIES, config.value_size, bias=False)
        self.dropout = Dropout(config.dropout)

    def forward(self, cues: Tensor) -> Tensor:
        states, certainties = cues.to(self.states.weight.dtype).split([self.states.in_features, CERTAINTIES], dim=1)
        return self.states(self.dropout(functional.layer_norm(states, states.shape[1:]))) + self.certainties(
            certainties
        )


class WordReader(nn.Module):
    """A network whose LSTM reads a sentence word by word, by the Worker's cues or by embeddings of its own."""

    def __init__(self, config: DHPVConfig, state_size: int, by_cues: bool) -> None:
        super().__init__()
        self.embedding = None if by_cues else WordEmbedding(config)
        self.cues = CueReader(state_size, config) if by_cues else None
        self.input_size = config.value_size if by_cues else config.embedding_size

    def gates(self, reading: Reading, projection: nn.Linear) -> Tensor:
        if self.embedding is not None:
            return self.embedding.project(reading.grid[reading.grid != PAD], projection)
        assert self.cues is not None
        return projection(self.cues(reading.cues))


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
        """The hidden states (steps, value_size) and unscaled values (steps,) for the `gates` of `inputs[mask]`."""
        photo = self.photo(mean_features)
        with_photo = functional.pad(mask, (1, 0), value=True)
        is_input = functional.pad(mask, (1, 0))[with_photo]
        all_gates = spread(gates, is_input).index_put((~is_input,), self.photo_gates(photo))
        hidden = self.lstm(all_gates, with_photo)[is_input]
        # The product with the photo hands the head the match that an LSTM is slow to work out for itself.
        match = hidden * photo.index_select(0, mask.nonzero()[:, 0])
        return hidden, self.head(torch.cat([hidden, match], dim=1))[:, 0].float()


class ValueNetwork(WordReader):
    def __init__(self, config: DHPVConfig, state_size: int) -> None:
        # Embeddings of its own would be too large for subwords, and too blind to tell true from false.
        super().__init__(config, state_size, by_cues=config.has_confidence or config.worker_model is not None)
        self.has_confidence = config.has_confidence
        self.words = ValueLSTM(self.input_size, config)
        self.sentences = ValueLSTM(config.value_size, config)

    def outputs(self, reading: Reading) -> tuple[Tensor, Tensor]:
        """What the networks give for each word, shaped like the grid, and for each sentence.

        These are values in units of `MATCH_VALUE` or, with confidence, the logits of the sentence being true.
        """
        grid, mean_features, _ = reading
        present = sentence_mask(grid)
        mask = grid[present] != PAD
        gates = self.gates(reading, self.words.input_gates)
        hidden, by_word = self.words(mean_features[present.nonzero()[:, 0]], gates, mask)
        _, by_sentence = self.sentences(mean_features, self.sentences.input_gates(hidden[last_steps(mask)]), present)
        if self.has_confidence:  # the paragraph only corrects what the sentence's own words say
            by_sentence = by_sentence + by_word[last_steps(mask)]
        return spread(by_word, grid != PAD), spread(by_sentence, present)

    def forward(self, reading: Reading) -> tuple[Tensor, Tensor]:
        """Eq. 7-10: the word values, shaped like the grid, and the sentence values (paragraphs, sentences)."""
        by_word, by_sentence = self.outputs(reading)
        if self.has_confidence:  # a true sentence is worth 1 and a false one -1; a paragraph is worth their sum
            by_word, by_sentence = (
                (by_word / 2).tanh(),
                (by_sentence / 2).tanh().cumsum(1) * sentence_mask(reading.grid),
            )
        return MATCH_VALUE * by_word, MATCH_VALUE * by_sentence

    def confidences(self, reading: Reading) -> Tensor:
        """Each sentence's chance of being true: (paragraphs, sentences), zero past the last."""
        return self.outputs(reading)[1].sigmoid() * sentence_mask(reading.grid)

    def paragraph_values(self, reading: Reading) -> Tensor:
        """The sentence value after each paragraph's last sentence: (paragraphs,)."""
        return self(reading)[1].gather(1, sentence_mask(reading.grid).sum(1, keepdim=True) - 1)[:, 0]


class Retrieval(WordReader):
    def __init__(self, config: DHPVConfig, state_size: int) -> None:
        super().__init__(config, state_size, by_cues=config.worker_model is not None)
        size = config.value_size
        self.input_gates = nn.Linear(self.input_size, 4 * size)
        self.lstm = Recurrence(size)
        self.photo = nn.Linear(config.region_size, size)
        self.sentence = nn.Linear(size, size)

    def forward(self, reading: Reading) -> Tensor:
        """Eq. 15: the cosine of each sentence with its paragraph's photo, (paragraphs, sentences)."""
        present = sentence_mask(reading.grid)
        mask = reading.grid[present] != PAD
        hidden = self.lstm(self.gates(reading, self.input_gates), mask)
        photos = self.photo(reading.mean_features)[present.nonzero()[:, 0]]
        return spread(functional.cosine_similarity(photos, self.sentence(hidden[last_steps(mask)])).float(), present)
