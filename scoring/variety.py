"""What the scores hide: how long a system's texts are, and how much they repeat themselves and each other."""

from collections.abc import Iterable

from .inputs import text_list
from .sentences import split_sentences
from .tokenization import tokenize


def text_statistics(texts: Iterable[str]) -> dict[str, float]:
    """Measures of a system's texts, counted in the metrics' tokens.

    Returns:
        `mean_length` in words; `repeated_trigrams`, the share of trigrams that came earlier in their own paragraph;
        and `distinct_paragraphs` and `distinct_sentences`, the share that is left once copies are removed.
    """
    texts = text_list(texts, "texts")
    paragraphs = [tuple(tokenize(text)) for text in texts]
    sentences = [tuple(tokenize(sentence)) for text in texts for sentence in split_sentences(text)]
    trigrams = sum(max(len(words) - 2, 0) for words in paragraphs)
    first_uses = sum(len(set(zip(words, words[1:], words[2:], strict=False))) for words in paragraphs)
    return {
        "mean_length": sum(map(len, paragraphs)) / len(paragraphs),
        "repeated_trigrams": (trigrams - first_uses) / max(trigrams, 1),
        "distinct_paragraphs": len(set(paragraphs)) / len(paragraphs),
        "distinct_sentences": len(set(sentences)) / max(len(sentences), 1),
    }
