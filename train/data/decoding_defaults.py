"""A checkpoint's generation config: the recipe's settings, completed from the training text."""

from collections import Counter

import numpy as np
from transformers import GenerationConfig

from dhpv.token_layout import FULL_STOP, PAD, START
from dhpv.train.recipe import GenerationSettings

CIDER_SIGMA = 6.0
# A token may recur in a sentence if writers repeat it in this share of all their sentences.
REPEAT_SHARE = 0.01
TYPICAL_SHARE = 0.95  # of the paragraphs have no more sentences than a "typical" max_sentences


def generation_config(
    settings: GenerationSettings, paragraphs: list[np.ndarray], punctuation_ids: list[int], earlier: GenerationConfig
) -> GenerationConfig:
    """Without any training text, what that would settle stays as it is in the `earlier` config."""
    paragraphs = [ids for ids in paragraphs if len(ids)]
    names = "min_words", "target_words", "max_sentences", "repeatable_ids"
    learned = {name: getattr(earlier, name, None) for name in names}
    if paragraphs:
        learned = dict.fromkeys(learned, words_before_last_sentence(paragraphs, punctuation_ids))
        counts = [(ids == FULL_STOP).sum() for ids in paragraphs]
        learned["max_sentences"] = int(np.quantile(counts, TYPICAL_SHARE, method="inverted_cdf"))
        learned["repeatable_ids"] = repeatable_ids(paragraphs)
    options = {name: learned[name] if value == "typical" else value for name, value in settings}
    options |= {"repeatable_ids": learned["repeatable_ids"], "pad_token_id": PAD, "bos_token_id": START}
    return GenerationConfig(**{name: value for name, value in options.items() if value is not None})


def words_before_last_sentence(paragraphs: list[np.ndarray], punctuation_ids: list[int]) -> int:
    """The `target_words` at which paragraphs come out at the length that CIDEr-D's length factor favours."""
    is_word = np.isin(np.arange(1 + max(ids.max() for ids in paragraphs)), punctuation_ids, invert=True)
    lengths = np.array([is_word[ids].sum() for ids in paragraphs])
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
