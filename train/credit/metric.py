"""f of Eq. 11 and 13: a caption metric, computed on the model's own token ids."""

import pkgutil
import runpy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.processing.text import join_tokens, split_sentences
from dhpv.scoring import References, tokenize
from dhpv.scoring.slips import Slips, count_slips
from dhpv.token_layout import FULL_STOP
from dhpv.train.recipe import BUILT_IN_METRICS, BUILT_IN_REWARDS

UserMetric = Callable[[list[str], list[list[str]]], Sequence[float]]


def load_user_metrics(names: Mapping[str, float]) -> dict[str, UserMetric]:
    """The callables that `names` give as FILE.py:FUNCTION or MODULE:FUNCTION."""
    metrics = {}
    for name in names.keys() - BUILT_IN_REWARDS:
        source, _, function = name.rpartition(":")
        try:
            metrics[name] = runpy.run_path(source)[function] if source.endswith(".py") else pkgutil.resolve_name(name)
        except (OSError, ImportError, AttributeError, KeyError) as error:
            raise ValueError(f"rewards.metric: {name} cannot be loaded: {error!r}") from error
    return metrics


class RewardMetric:
    """A weighted sum of metrics against fixed references, less the weighted slips that the references do not make.

    Args:
        references: The texts that each target stands for.
        corpus: The references from which CIDEr-D takes its document frequencies.
        weights: The weight of each metric and each kind of slip, by name.
        length_sigma: The width of CIDEr-D's length factor, or None to leave it out.
    """

    def __init__(
        self,
        references: list[list[str]],
        corpus: list[list[str]],
        processor: DHPVProcessor,
        weights: Mapping[str, float],
        length_sigma: float | None = None,
    ) -> None:
        self.texts, self.processor, self.weights, self.length_sigma = references, processor, weights, length_sigma
        self.references = References(references, corpus)
        self.user_metrics = load_user_metrics(weights)
        self.slip_weights = np.array([weights.get(name, 0.0) for name in Slips._fields])

        # A model's token may be none of the metrics' ("."), or several ("don't"). Some depend on having neighbours.
        words = [tokenize(join_tokens(["so", token, "so"]))[1:-1] for token in processor.tokens[FULL_STOP:]]
        self.metric_ids = np.full((len(processor.tokens), max(map(len, words))), -1, np.int32)
        for row, parts in zip(self.metric_ids[FULL_STOP:], words, strict=True):
            row[: len(parts)] = self.references.token_ids(parts)

    def __call__(self, ids: Tensor, targets: Tensor) -> Tensor:
        """The scores (rows,) of `ids` (rows, length), padded anywhere, against the references `targets` (rows,)."""
        tokens, images = ids.cpu().numpy(), targets.cpu().numpy()
        candidates = self.metric_ids.take(tokens, axis=0).reshape(len(tokens), -1)
        total = np.zeros(len(tokens))
        texts = self.processor.batch_decode(tokens) if self.user_metrics or self.slip_weights.any() else []
        if self.slip_weights.any():
            slips = np.array([count_slips(text) for text in texts])
            total -= (slips - self.allowed_slips[images]).clip(min=0) @ self.slip_weights
        for name, weight in self.weights.items():
            if name == "cider":
                total += weight * self.references.cider(candidates, images, self.length_sigma)
            elif name == "rouge_l":
                total += weight * self.references.rouge_l(candidates, images)
            elif name in BUILT_IN_METRICS:
                total += weight * self.references.bleu(candidates, images)[:, int(name[-1]) - 1]
            elif name in self.user_metrics:
                total += weight * self._user_scores(name, texts, images)
        return torch.from_numpy(total).to(ids.device, torch.float32)

    @cached_property
    def allowed_slips(self) -> np.ndarray:
        """A reference about a red car and a blue car lets its paragraph change a colour too: (targets, kinds)."""
        return np.array([np.max([count_slips(text) for text in texts], axis=0) for texts in self.texts])

    def _user_scores(self, name: str, texts: list[str], images: np.ndarray) -> np.ndarray:
        scores = np.asarray(self.user_metrics[name](texts, [self.texts[image] for image in images]), np.float64)
        if scores.shape != (len(texts),) or not np.isfinite(scores).all():
            raise ValueError(f"rewards.metric: {name} must return one finite number for each of {len(texts)} texts")
        return scores


class SentenceTargets:
    """g of Eq. 13: the i-th sentence of a photo's references, or their last one past the end."""

    def __init__(self, references: list[list[str]]) -> None:
        self.texts: list[list[str]] = []
        starts = [0]
        for paragraphs in references:
            split = [[join_tokens([*words, "."]) for words in split_sentences(text)] or [text] for text in paragraphs]
            for position in range(max(map(len, split))):
                self.texts.append([sentences[min(position, len(sentences) - 1)] for sentences in split])
            starts.append(len(self.texts))
        self.starts = torch.tensor(starts)

    def index(self, rows: Tensor, positions: Tensor) -> Tensor:
        """Where in `texts` the targets of those sentence `positions` of those `rows` lie."""
        starts = self.starts.to(rows.device)
        return torch.minimum(starts[rows] + positions, starts[rows + 1] - 1)
