"""A written paragraph, with what the model can say of each sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import regex

from dhpv.processing.text import UNSPACED_CHARACTER, UNSPACED_SCRIPTS

LEAST_EXCESS = 0.01  # less is rounding, or a Manager that looks alike for every sentence
_WORD = regex.compile(rf"{UNSPACED_CHARACTER}\p{{P}}*|[^\s\p{{Cc}}{UNSPACED_SCRIPTS}]+")


@dataclass(frozen=True)
class Sentence:
    text: str
    attention: Sequence[float] = ()  # over the paragraph's boxes; all zero if there is nothing to show
    values: Sequence[float] | None = None  # of each of `split_words(text)`
    confidence: float | None = None

    @property
    def percentage(self) -> str:
        """Empty without a confidence. Rounding never makes a sentence certain."""
        return "" if self.confidence is None else f"{min(self.confidence, 0.99):.0%}"


@dataclass(frozen=True)
class Paragraph:
    text: str
    sentences: Sequence[Sentence] = ()
    boxes: Sequence[Sequence[float]] = ()  # left, top, right and bottom in 0..1


def own_attention(attention: np.ndarray) -> np.ndarray:
    """Where each sentence (sentences, regions) looked more than its paragraph's mean, as shares.

    What all sentences have in common is mostly a few places that a vision network uses for its own purposes.
    """
    excess = (attention - attention.mean(0)).clip(min=0)
    totals = excess.sum(1, keepdims=True)
    return np.divide(excess, totals, out=np.zeros_like(excess), where=totals > LEAST_EXCESS)


def split_words(text: str) -> list[str]:
    """The words with their marks. In a script without spaces each character is one."""
    return _WORD.findall(text)


def completing_tokens(prefixes: Sequence[str]) -> list[int]:
    """For each word of a text, the token that brings its last letter. `prefixes` holds the text up to each token."""
    text = prefixes[-1]
    ends = (word.start() + len(regex.sub(r"(?<=\w)\W+$", "", word[0])) for word in _WORD.finditer(text))
    return [next(token for token, prefix in enumerate(prefixes) if prefix.startswith(text[:end])) for end in ends]
