"""A written paragraph, with what the model can say of each sentence."""

from collections.abc import Sequence
from dataclasses import dataclass

import regex

from dhpv.processing.text import UNSPACED_CHARACTER, UNSPACED_SCRIPTS

_WORD = regex.compile(rf"{UNSPACED_CHARACTER}\p{{P}}*|[^\s\p{{Cc}}{UNSPACED_SCRIPTS}]+")


@dataclass(frozen=True)
class Sentence:
    text: str
    attention: Sequence[float] = ()  # over the paragraph's boxes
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


def split_words(text: str) -> list[str]:
    """The words with their marks. In a script without spaces each character is one."""
    return _WORD.findall(text)


def completing_tokens(prefixes: Sequence[str]) -> list[int]:
    """For each word of a text, the token that brings its last letter. `prefixes` holds the text up to each token."""
    text = prefixes[-1]
    ends = (word.start() + len(regex.sub(r"(?<=\w)\W+$", "", word[0])) for word in _WORD.finditer(text))
    return [next(token for token, prefix in enumerate(prefixes) if prefix.startswith(text[:end])) for end in ends]
