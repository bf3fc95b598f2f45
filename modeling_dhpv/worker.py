"""What the search, the credits and the value networks need of a Worker, whichever kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import ChosenLogProbs
from .manager import Scene, masked_mean
from .token_layout import PAD, in_current_sentence


class Briefs(NamedTuple):
    """All that the Worker is given for each sentence."""

    topics: Tensor  # (sentences, hidden_size)
    photos: Tensor  # (sentences,), sorted
    before: Tensor  # the paragraph so far, aligned right: (sentences, length)
    outlines: Tensor  # the paragraph's topics, at least up to this sentence: (sentences, most, hidden_size)

    def select(self, rows: Tensor) -> "Briefs":
        return Briefs(*(field.index_select(0, rows) for field in self))


class Prefixes(NamedTuple):
    """The text that precedes each word being chosen."""

    history: Tensor  # the paragraph so far, aligned right: (rows, length)
    lengths: Tensor  # how many of those tokens belong to the current sentence: (rows,)
    length: int | None = None  # all of `lengths`, if they are the same: reading them would wait for the device

    @property
    def in_sentence(self) -> Tensor:
        return in_current_sentence(self.history, self.lengths)

    def may_have(self, count: int) -> bool:
        """Whether any sentence may have at least that many tokens."""
        return self.length is None or self.length >= count


class Lexicon(NamedTuple):
    """How tokens make words. A token in none of the three sets is a mark."""

    starts_word: Tensor  # (vocabulary,)
    continues_word: Tensor  # (vocabulary,)
    unwritten: Tensor  # never part of a paragraph: (vocabulary,)
    tokens_per_word: int  # the most that a sentence may spend on average


Rules = Callable[[Tensor, Prefixes], Tensor]
OutputLayer = Callable[[Tensor, Prefixes], Tensor]


class Decoder(Protocol):
    """Unfinished sentences, at first an empty one for each brief."""

    def step(self, words: Tensor, briefs: Tensor, prefixes: Prefixes) -> Tensor:
        """Read each sentence's latest word (rows,), START at first, and give the logits of its next."""

    def select(self, rows: Tensor) -> None:
        """Go on with these sentences."""


class Worker(nn.Module, ABC):
    """Writes a sentence on the Manager's topic (Eq. 5 and 6)."""

    attends: bool
    state_size: int
    words_per_chunk: int  # their logits stay in the processor's cache from their product to their softmax

    @abstractmethod
    def lexicon(self) -> Lexicon: ...

    @abstractmethod
    def see(self, features: Tensor, mask: Tensor) -> Any:
        """The Worker's own notes on a batch of photos, which hold for as long as its weights stay the same."""

    @abstractmethod
    def embed(self, words: Tensor) -> Tensor: ...

    @abstractmethod
    def states(self, scene: Scene, briefs: Briefs, words: Tensor) -> Tensor:
        """Eq. 5 for known `words` (sentences, longest): the state that chooses each of `words[words != PAD]`."""

    @abstractmethod
    def output_layer(self) -> OutputLayer:
        """Eq. 6 before its softmax, from states (rows, state_size) to float32 logits (rows, vocabulary)."""

    @abstractmethod
    def begin(self, scene: Scene, briefs: Briefs) -> Decoder: ...

    @abstractmethod
    def attention(self, scene: Scene, briefs: Briefs, words: Tensor) -> Tensor:
        """Where the Worker looked while it wrote each sentence, over all words and heads: (sentences, regions)."""

    def encode_sentences(self, words: Tensor) -> Tensor:
        """E of Eq. 1: the normalised mean embedding of each sentence (sentences, words); zero for an empty one."""
        mean = masked_mean(self.embed(words), words != PAD)
        return functional.layer_norm(mean, mean.shape[1:])

    def forward(
        self, scene: Scene, briefs: Briefs, words: Tensor, rules: Rules | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Teacher forcing of `words` (sentences, longest), one sentence for each brief.

        Yields, chunk by chunk in the order of `words[words != PAD]`, the log-probabilities of the words (chunk,)
        and those of the whole vocabulary in their places (chunk, vocabulary).
        """
        mask = words != PAD
        sentences, lengths = mask.nonzero(as_tuple=True)
        states, output_layer = self.states(scene, briefs, words), self.output_layer()

        # Window t of a line ends just before the sentence's word t.
        lines = functional.pad(torch.cat([briefs.before, words], dim=1), (words.shape[1], 0))
        windows = lines.unfold(1, briefs.before.shape[1] + words.shape[1], 1)
        written = (briefs.before != PAD).sum(1)[sentences] + lengths
        chunks = (field.split(self.words_per_chunk) for field in (states, words[mask], sentences, lengths, written))
        for vectors, targets, rows, places, counts in zip(*chunks, strict=True):
            prefixes = Prefixes(windows[rows, places, windows.shape[2] - int(counts.max()) :], places)
            logits = output_layer(vectors, prefixes)
            chosen, log_probs = ChosenLogProbs.apply(rules(logits, prefixes) if rules else logits, targets[:, None])
            yield chosen[:, 0], log_probs
