"""The Worker: writes a sentence on the Manager's topic (Eq. 5 and 6)."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_dhpv import DHPVConfig
from .layers import ChosenLogProbs, Dropout, Linear
from .manager import Regions, masked_mean
from .recurrence import Recurrence
from .token_layout import PAD, START, in_current_sentence, spread

# The logits of this many words stay in the processor's cache from their product to their softmax.
WORDS_PER_CHUNK = 512


class Briefs(NamedTuple):
    """All that the Worker is given for each sentence."""

    topics: Tensor  # (sentences, hidden_size)
    photos: Tensor  # (sentences,), sorted
    before: Tensor  # the paragraph so far, aligned right: (sentences, length)

    def select(self, rows: Tensor) -> "Briefs":
        return Briefs(*(field.index_select(0, rows) for field in self))


class Prefixes(NamedTuple):
    """The text that precedes each word being chosen."""

    history: Tensor  # the paragraph so far, aligned right: (rows, length)
    lengths: Tensor  # how many of those tokens belong to the current sentence: (rows,)


Rules = Callable[[Tensor, Prefixes], Tensor]


class WordEmbedding(nn.Embedding):
    """Embeddings of unit scale, with dropout, projected once for each distinct word."""

    def __init__(self, config: DHPVConfig) -> None:
        super().__init__(config.vocab_size, config.embedding_size)
        self.dropout = Dropout(config.dropout)

    def project(self, words: Tensor, projection: nn.Linear) -> Tensor:
        distinct, places = words.unique(return_inverse=True)
        return projection(self.dropout(self(distinct) * self.embedding_dim**0.5)).index_select(0, places)


class Worker(nn.Module):
    def __init__(self, config: DHPVConfig) -> None:
        super().__init__()
        size, embedding_size = config.hidden_size, config.embedding_size
        self.heads = config.word_attention_heads
        self.embedding = WordEmbedding(config)
        self.topic_gates = Linear(size, 4 * size)
        self.embedding_gates = Linear(embedding_size, 4 * size, bias=False)
        self.lstm = Recurrence(size)
        self.region_query = Linear(size, size) if self.heads else None
        readout_size = 2 * size if self.heads else size
        self.readout = Linear(readout_size, embedding_size) if readout_size != embedding_size else nn.Identity()
        self.output = Linear(embedding_size, config.vocab_size)
        self.coverage = nn.Linear(embedding_size, 2) if config.coverage else None
        self.dropout = Dropout(config.dropout)

    def encode_sentences(self, words: Tensor) -> Tensor:
        """E of Eq. 1: the normalised mean embedding of each sentence (sentences, words); zero for an empty one."""
        mean = masked_mean(self.embedding(words), words != PAD)
        return functional.layer_norm(mean, mean.shape[1:])

    def word_gates(self, words: Tensor) -> Tensor:
        """The words' share of Eq. 5's gates."""
        return self.embedding.project(words, self.embedding_gates)

    def look(self, hidden: Tensor, regions: Regions, photos: Tensor, contents: Tensor) -> Tensor:
        """Each head's mix of its part of `contents` (photos, regions, size), by its attention to the regions."""
        assert self.region_query is not None

        def by_head(vectors: Tensor) -> Tensor:
            return vectors.unflatten(2, (self.heads, -1)).transpose(1, 2)

        def attend(queries: Tensor) -> Tensor:
            inputs = by_head(queries), by_head(regions.vectors), by_head(contents), regions.mask[:, None, None]
            return functional.scaled_dot_product_attention(*inputs).transpose(1, 2).flatten(2)

        return regions.by_photo(attend, self.region_query(hidden), photos)

    def read(self, hidden: Tensor, regions: Regions, photos: Tensor) -> Tensor:
        """From LSTM states (rows, hidden_size) to the vectors that the output layer scores."""
        if self.heads:
            hidden = torch.cat([hidden, self.look(hidden, regions, photos, regions.vectors)], dim=1)
        return self.readout(self.dropout(hidden))

    def hidden_states(self, briefs: Briefs, words: Tensor) -> Tensor:
        """Eq. 5 for known `words` (sentences, longest): the state that chooses each of `words[words != PAD]`."""
        mask = words != PAD
        topic_gates = self.topic_gates(self.dropout(briefs.topics)).index_select(0, mask.nonzero()[:, 0])
        return self.lstm(topic_gates.add_(self.word_gates(functional.pad(words, (1, -1), value=START)[mask])), mask)

    def attention(self, regions: Regions, briefs: Briefs, words: Tensor) -> Tensor:
        """Where the Worker looked while it wrote each sentence, over all words and heads: (sentences, regions)."""
        mask, (photos, count) = words != PAD, regions.mask.shape
        one_hot = torch.eye(count).to(regions.vectors).repeat(1, self.heads).expand(photos, -1, -1)
        weights = self.look(self.hidden_states(briefs, words), regions, briefs.photos[mask.nonzero()[:, 0]], one_hot)
        return masked_mean(spread(weights.unflatten(1, (self.heads, count)).mean(1), mask), mask)

    def coverage_table(self) -> Tensor | None:
        """What an earlier use in the paragraph, and one in the sentence, adds to a word's logit: (vocabulary, 2)."""
        return None if self.coverage is None else self.coverage(self.embedding.weight).float()

    def logits(self, readout: Tensor, prefixes: Prefixes, coverage: Tensor | None) -> Tensor:
        """Eq. 6 before its softmax: (rows, vocabulary)."""
        logits = self.output(readout).float()
        if coverage is not None:
            history = prefixes.history
            in_paragraph, in_sentence = coverage.index_select(0, history.flatten()).view(*history.shape, 2).unbind(2)
            shifts = in_paragraph * (history != PAD) + in_sentence * in_current_sentence(*prefixes)
            logits.scatter_add_(1, history, shifts)
        return logits

    def forward(
        self, regions: Regions, briefs: Briefs, words: Tensor, rules: Rules | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Teacher forcing of `words` (sentences, longest), one sentence for each brief.

        Yields, chunk by chunk in the order of `words[words != PAD]`, the log-probabilities of the words (chunk,)
        and those of the whole vocabulary in their places (chunk, vocabulary).
        """
        mask = words != PAD
        sentences, lengths = mask.nonzero(as_tuple=True)
        readout = self.read(self.hidden_states(briefs, words), regions, briefs.photos[sentences])

        # Window t of a line ends just before the sentence's word t.
        lines = functional.pad(torch.cat([briefs.before, words], dim=1), (words.shape[1], 0))
        windows = lines.unfold(1, briefs.before.shape[1] + words.shape[1], 1)
        written = (briefs.before != PAD).sum(1)[sentences] + lengths
        coverage = self.coverage_table()
        chunks = (field.split(WORDS_PER_CHUNK) for field in (readout, words[mask], sentences, lengths, written))
        for vectors, targets, rows, places, counts in zip(*chunks, strict=True):
            prefixes = Prefixes(windows[rows, places, windows.shape[2] - int(counts.max()) :], places)
            logits = self.logits(vectors, prefixes, coverage)
            chosen, log_probs = ChosenLogProbs.apply(rules(logits, prefixes) if rules else logits, targets[:, None])
            yield chosen[:, 0], log_probs
