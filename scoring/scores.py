"""Scores of raw texts: for a whole corpus, for each image, and with bootstrap intervals."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .inputs import DEFAULT_METRICS, METRICS, metric_names, paired, text_list
from .meteor import meteor_command, meteor_counts, meteor_from_counts
from .references import SIGMA, References, bleu_from_counts
from .slips import Slips, count_slips

logger = logging.getLogger(__name__)

RESAMPLES = 2000
CONFIDENCE = 0.95


class _Formula(NamedTuple):
    keys: tuple[str, ...]
    apply: Callable[[np.ndarray], np.ndarray]  # sums of counts, (m, k), to scores, (m, len(keys))


def _mean(sums: np.ndarray) -> np.ndarray:
    """From sums of scores and, last, the number of images in them."""
    return sums[:, :-1] / sums[:, -1:]


def _shares(sums: np.ndarray) -> np.ndarray:
    """From counts in pairs, a part and then its whole. A share of nothing is 0."""
    return sums[:, ::2] / np.maximum(sums[:, 1::2], 1)


_FORMULAS = {
    "cider": _Formula(("cider",), _mean),
    "bleu": _Formula(("bleu_1", "bleu_2", "bleu_3", "bleu_4"), bleu_from_counts),
    "rouge_l": _Formula(("rouge_l",), _mean),
    "meteor": _Formula(("meteor",), meteor_from_counts),
    "chair": _Formula(("chair_s", "chair_i", "object_recall"), _shares),
    "grounding": _Formula(("grounding",), _shares),
    "slips": _Formula(Slips._fields, _mean),
}


@dataclass(frozen=True, eq=False)
class ImageScores:
    """Each metric's counts for each image, (images, k).

    BLEU and METEOR of a corpus are not means over its images, but every metric is a formula of counts that add up.
    So one image, a subset, the whole and any resampling of it are all scored in the same way.
    """

    counts: dict[str, np.ndarray]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls({name: np.concatenate([part.counts[name] for part in parts]) for name in parts[0].counts})

    def __len__(self) -> int:
        return len(next(iter(self.counts.values())))

    def __getitem__(self, images: slice | Sequence[int] | np.ndarray) -> Self:
        return type(self)({name: counts[images] for name, counts in self.counts.items()})

    def overall(self) -> dict[str, float]:
        scores = self._scores(lambda counts: counts.sum(axis=0, keepdims=True))
        return {key: values.item() for key, values in scores.items()}

    def per_image(self) -> dict[str, np.ndarray]:
        return self._scores(lambda counts: counts)

    def intervals(self, against: Self | None = None, seed: int = 0) -> dict[str, tuple[float, float]]:
        """95% percentile bootstrap intervals of the scores, or of their lead over another system's.

        `against` must hold the same images in the same order: both systems are scored on each resampling.
        """
        return mean_intervals([self], against, seed)

    def _resampled(self, seed: int) -> dict[str, np.ndarray]:
        random, images = np.random.default_rng(seed), len(self)
        counts = np.column_stack(list(self.counts.values())).astype(float)
        sums = [np.bincount(random.integers(images, size=images), minlength=images) @ counts for _ in range(RESAMPLES)]
        ends = np.cumsum([counts.shape[1] for counts in self.counts.values()])
        return type(self)(dict(zip(self.counts, np.hsplit(np.array(sums), ends[:-1]), strict=True))).per_image()

    def _scores(self, summed: Callable[[np.ndarray], np.ndarray]) -> dict[str, np.ndarray]:
        return {
            key: values
            for name, counts in self.counts.items()
            for key, values in zip(_FORMULAS[name].keys, _FORMULAS[name].apply(summed(counts)).T, strict=True)
        }


def mean_intervals(
    runs: Sequence[ImageScores], against: ImageScores | None = None, seed: int = 0
) -> dict[str, tuple[float, float]]:
    """As `ImageScores.intervals`, for the mean score of several runs. The images are resampled, and the runs not."""
    first, *others = runs if against is None else [*runs, against]
    if len(first) < 2:
        raise ValueError("an interval needs two images or more")
    if any(len(other) != len(first) or other.counts.keys() != first.counts.keys() for other in others):
        raise ValueError("a paired interval needs both systems scored on the same images with the same metrics")
    resampled = [run._resampled(seed) for run in runs]
    scores = {key: np.mean([run[key] for run in resampled], axis=0) for key in resampled[0]}
    if against is not None:
        scores = {key: scores[key] - values for key, values in against._resampled(seed).items()}
    tail = (1 - CONFIDENCE) / 2
    return {key: tuple(np.quantile(values, [tail, 1 - tail]).tolist()) for key, values in scores.items()}


def score(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    corpus: Sequence[Sequence[str]] | None = None,
    sigma: float | None = SIGMA,
) -> dict[str, float]:
    """Score one prediction an image, on pycocoevalcap's scale.

    Args:
        predictions: Raw texts.
        references: Each image's reference texts, or its one text.
        metrics: Any of "cider", "bleu", "rouge_l" and "meteor". If METEOR cannot run, it is left out with a warning.
        corpus: The references that CIDEr-D takes its document frequencies from. By default, `references`.
        sigma: The width in words of CIDEr-D's length factor, or None for no such factor.

    Returns:
        Those of `cider`, `bleu_1` to `bleu_4`, `rouge_l` and `meteor` that were asked for.
    """
    return score_images(predictions, references, metrics, corpus, sigma).overall()


def score_images(
    predictions: Sequence[str],
    references: Sequence[Sequence[str]],
    metrics: str | Iterable[str] = DEFAULT_METRICS,
    corpus: Sequence[Sequence[str]] | None = None,
    sigma: float | None = SIGMA,
) -> ImageScores:
    """As `score`, keeping what each image adds: for per-image scores, subsets and intervals."""
    names = runnable_metrics(metrics)
    predictions, references = paired(predictions, references)
    prepared = References(references, corpus if "cider" in names else None)
    candidates, images, ones = prepared.encode(predictions), np.arange(len(predictions)), np.ones(len(predictions))
    counters = {
        "cider": lambda: np.column_stack([prepared.cider(candidates, images, sigma), ones]),
        "bleu": lambda: prepared.bleu_counts(candidates, images),
        "rouge_l": lambda: np.column_stack([prepared.rouge_l(candidates, images), ones]),
        "meteor": lambda: meteor_counts(predictions, references),
    }
    return ImageScores({name: counters[name]() for name in names})


def slip_images(predictions: Sequence[str]) -> ImageScores:
    """Whether each prediction makes each kind of slip. Overall, that is the share of predictions that do."""
    made = np.array([count_slips(text) for text in text_list(predictions, "predictions")]) > 0
    return ImageScores({"slips": np.column_stack([made, np.ones(len(made))])})


def runnable_metrics(metrics: str | Iterable[str], known: Sequence[str] = METRICS) -> list[str]:
    """The metrics named, less METEOR, with a warning, where it cannot run and others can."""
    names = metric_names(metrics, known)
    if "meteor" in names:
        try:
            meteor_command()
        except OSError as error:
            if len(names) == 1:
                raise
            logger.warning("%s; scoring without it", error)
            names.remove("meteor")
    return names
