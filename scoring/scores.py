"""Scores of raw texts: for a whole corpus, for each image, and for any resampling of the images."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .inputs import DEFAULT_METRICS, metric_names, paired
from .references import References, bleu_from_counts

BLEU_KEYS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4")


@dataclass(frozen=True)
class Tally:
    """One metric's counts. They add up over images, and `formula` turns any such sum into the scores named `keys`."""

    keys: tuple[str, ...]
    counts: np.ndarray  # (images, k)
    formula: Callable[[np.ndarray], np.ndarray]  # (m, k) to (m, len(keys))

    @classmethod
    def of_mean(cls, key: str, values: np.ndarray) -> "Tally":
        return cls((key,), np.column_stack([values, np.ones(len(values))]), lambda sums: sums[:, :1] / sums[:, 1:])


def score(predictions, references, metrics=DEFAULT_METRICS, corpus=None) -> dict[str, float]:
    predictions, references = paired(predictions, references)
    prepared = References(references, corpus)
    candidates, images = prepared.encode(predictions), np.arange(len(predictions))
    tallies = {
        "cider": lambda: Tally.of_mean("cider", prepared.cider(candidates, images)),
        "bleu": lambda: Tally(BLEU_KEYS, prepared.bleu_counts(candidates, images), bleu_from_counts),
        "rouge_l": lambda: Tally.of_mean("rouge_l", prepared.rouge_l(candidates, images)),
    }
    result = {}
    for name in metric_names(metrics):
        tally = tallies[name]()
        result.update(zip(tally.keys, tally.formula(tally.counts.sum(0, keepdims=True))[0].tolist(), strict=True))
    return result
