"""A checkpoint's generation config: the recipe's settings, completed from the training text."""

from collections import Counter

import numpy as np
from transformers import GenerationConfig

from dhpv.token_layout import FULL_STOP, PAD, START
from dhpv.train.recipe import GenerationSettings

CIDER_SIGMA = 6.0
# A token may recur in a sentence if writers repeat it in this share of all their sentences.
REPEAT_SHARE = 0.01


def generation_config(
    settings: GenerationSettings, paragraphs: list[np.ndarray], punctuation_ids: list[int]
) -> GenerationConfig:
    words = words_before_last_sentence(paragraphs, punctuation_ids)
    options = {name: words if value == "typical" else value for name, value in settings if value is not None}
    return GenerationConfig(pad_token_id=PAD, bos_token_id=START, repeatable_ids=repeatable_ids(paragraphs), **options)


def words_before_last_sentence(paragraphs: list[np.ndarray], punctuation_ids: list[int]) -> int:
    """The `target_words` at which paragraphs come out at the length that CIDEr-D's length factor favours."""
    lengths = np.array([np.isin(ids, punctuation_ids, invert=True).sum() for ids in paragraphs])
    counts = np.bincount(lengths)
    grid = np.arange(len(counts))
    typical = (np.exp(-((grid[:, None] - grid) ** 2) / (2 * CIDER_SIGMA**2)) @ counts).argmax()
    sentence_length = lengths.sum() / _sentence_count(paragraphs)
    # On average, the sentence that reaches the target overshoots it by half its length.
    return max(1, round(typical - sentence_length / 2 + 0.5))


def repeatable_ids(paragraphs: list[np.ndarray]) -> list[int]:
    """The tokens that writers often use twice in one sentence: "the" and "a", but not "table"."""
    repeated: Counter[int] = Counter()
    for ids in paragraphs:
        for sentence in np.split(ids, np.flatnonzero(ids == FULL_STOP)[:-1] + 1):
            repeated.update(token for token, count in Counter(sentence.tolist()).items() if count > 1)
    least = max(2, REPEAT_SHARE * _sentence_count(paragraphs))
    return sorted(token for token, count in repeated.items() if count >= least)


def _sentence_count(paragraphs: list[np.ndarray]) -> int:
    return sum(int((ids == FULL_STOP).sum()) for ids in paragraphs)
