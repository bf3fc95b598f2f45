"""f of Eq. 11 and 13: the rewards of a recipe, added up, for the model's own token ids."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dhpv.processing.photos import read_photo
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.processing.text import join_tokens, split_sentences
from dhpv.scoring import References, tokenize
from dhpv.scoring.slips import Slips, count_slips
from dhpv.token_layout import FULL_STOP
from dhpv.train.data.examples import Split
from dhpv.train.recipe import BUILT_IN_METRICS, BUILT_IN_REWARDS

from .truth import Truth

UserMetric = Callable[..., Sequence[float]]


def load_user_metrics(names: Mapping[str, float], given: Mapping[str, UserMetric]) -> dict[str, UserMetric]:
    """The callables that `names` give as FILE.py:FUNCTION or MODULE:FUNCTION, or that are `given` under them."""
    metrics = dict(given)
    for name in names.keys() - BUILT_IN_REWARDS - given.keys():
        source, _, function = name.rpartition(":")
        try:
            metrics[name] = runpy.run_path(source)[function] if source.endswith(".py") else pkgutil.resolve_name(name)
        except (OSError, ImportError, AttributeError, KeyError) as error:
            raise ValueError(f"rewards.metric: {name} cannot be loaded: {error!r}") from error
    return metrics


class Photos(NamedTuple):
    """What rewards that see the photo need. Each target is about one row of the split."""

    split: Split
    rows: Tensor  # (targets,)
    truth: Truth | None
    false_cost: float


class RewardMetric:
    """A weighted sum of rewards, less the weighted slips that the references do not make.

    Args:
        references: The texts that each target stands for. Against none, a caption metric is 0.
        corpus: The references from which CIDEr-D takes its document frequencies.
        weights: The weight of each reward and each kind of slip, by name.
        length_sigma: The width of CIDEr-D's length factor, or None to leave it out.
    """

    def __init__(
        self,
        references: list[list[str]],
        corpus: list[list[str]],
        processor: DHPVProcessor,
        weights: Mapping[str, float],
        length_sigma: float | None = None,
        user_metrics: Mapping[str, UserMetric] | None = None,
        photos: Photos | None = None,
    ) -> None:
        self.texts, self.processor, self.weights, self.length_sigma = references, processor, weights, length_sigma
        self.user_metrics, self.photos = load_user_metrics(weights, user_metrics or {}), photos
        self.slip_weights = np.array([weights.get(name, 0.0) for name in Slips._fields])
        compares = any(references) and weights.keys() & BUILT_IN_METRICS
        self.references = References([texts or [""] for texts in references], corpus) if compares else None

    def __call__(self, ids: Tensor, targets: Tensor, judged: Tensor | None = None) -> Tensor:
        """The scores (rows,) of `ids` (rows, length), padded anywhere, against the references `targets` (rows,).

        The judge gets `judged` in their place, if that is given.
        """
        tokens, images = ids.cpu().numpy(), targets.cpu().numpy()
        total = np.zeros(len(tokens))
        needs_text = self.user_metrics or self.slip_weights.any() or self.processor.subwords
        texts = self.processor.batch_decode(tokens) if needs_text else []
        if self.slip_weights.any():
            slips = np.array([count_slips(text) for text in texts])
            total -= (slips - self.allowed_slips[images]).clip(min=0) @ self.slip_weights
        if self.references:
            total += self._caption_scores(self.references, tokens, texts, images)
        if "truth" in self.weights:
            assert self.photos
            _, rows, truth, false_cost = self.photos
            assert truth
            by_sentence = truth.rewards(ids if judged is None else judged, rows[images], false_cost)
            total += self.weights["truth"] * np.array([rewards.sum() for rewards in by_sentence])
        for name, weight in self.weights.items():
            if name in self.user_metrics:
                total += weight * self._user_scores(name, texts, images)
        return torch.from_numpy(total).to(ids.device, torch.float32)

    @cached_property
    def allowed_slips(self) -> np.ndarray:
        """A reference about a red car and a blue car lets its paragraph change a colour too: (targets, kinds)."""
        return np.array([np.max([count_slips(text) for text in texts or [""]], axis=0) for texts in self.texts])

    @cached_property
    def _metric_ids(self) -> np.ndarray:
        """Whole words need no decoding. One may be none of the metrics' tokens ("."), or several ("don't")."""
        # Some tokens depend on having neighbours, and wide marks on the text having a wide character.
        assert self.references
        tokens = self.processor.tokens
        words = [tokenize(join_tokens(["so", token, "so"]) + " 字")[1:-2] for token in tokens[FULL_STOP:]]
        table = np.full((len(tokens), max(map(len, words))), -1, np.int32)
        for row, parts in zip(table[FULL_STOP:], words, strict=True):
            row[: len(parts)] = self.references.token_ids(parts)
        return table

    def _caption_scores(
        self, references: References, tokens: np.ndarray, texts: list[str], images: np.ndarray
    ) -> np.ndarray:
        subwords, total = self.processor.subwords, np.zeros(len(tokens))
        candidates = references.encode(texts) if subwords else self._metric_ids.take(tokens, 0).reshape(len(tokens), -1)
        for name, weight in self.weights.items():
            if name == "cider":
                total += weight * references.cider(candidates, images, self.length_sigma)
            elif name == "rouge_l":
                total += weight * references.rouge_l(candidates, images)
            elif name in BUILT_IN_METRICS:
                total += weight * references.bleu(candidates, images)[:, int(name[-1]) - 1]
        return total

    def _user_scores(self, name: str, texts: list[str], images: np.ndarray) -> np.ndarray:
        function = self.user_metrics[name]
        references = [self.texts[image] for image in images]
        scores = np.asarray(function(texts, references, **self._asked_for(function, images)), np.float64)
        if scores.shape != (len(texts),) or not np.isfinite(scores).all():
            raise ValueError(f"rewards.metric: {name} must return one finite number for each of {len(texts)} texts")
        return scores

    def _asked_for(self, function: UserMetric, images: np.ndarray) -> dict[str, list[Any]]:
        """`image_ids` and `photos`, if the function has parameters of those names."""
        wanted = inspect.signature(function).parameters
        if self.photos is None:
            return {}
        split, rows = self.photos.split, self.photos.rows[images].tolist()
        arguments: dict[str, list[Any]] = {}
        if "image_ids" in wanted:
            arguments["image_ids"] = [split.image_ids[row] for row in rows]
        if "photos" in wanted:
            present = set(rows).intersection(split.photos.rows) if split.photos else ()
            photos = {row: read_photo(split.photos[row]) for row in present}  # type: ignore[index]
            arguments["photos"] = [photos.get(row) for row in rows]
        return arguments


class SentenceTargets:
    """g of Eq. 13: the i-th sentence of a photo's references, or their last one past the end."""

    def __init__(self, references: list[list[str]]) -> None:
        self.texts: list[list[str]] = []
        starts = [0]
        for paragraphs in references:
            split = [[join_tokens([*words, "."]) for words in split_sentences(text)] or [text] for text in paragraphs]
            for position in range(max(map(len, split), default=1)):
                self.texts.append([sentences[min(position, len(sentences) - 1)] for sentences in split])
            starts.append(len(self.texts))
        self.starts = torch.tensor(starts)
        self.rows = torch.arange(len(references)).repeat_interleave(self.starts.diff())

    def index(self, rows: Tensor, positions: Tensor) -> Tensor:
        """Where in `texts` the targets of those sentence `positions` of those `rows` lie."""
        starts = self.starts.to(rows.device)
        return torch.minimum(starts[rows] + positions, starts[rows + 1] - 1)

    def closest(self, rows: Tensor, words: Tensor, metric: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Where in `texts` lies the one of each row's sentences against which its `words` score best."""
        most = int(self.starts.diff()[rows.cpu()].max())
        candidates = self.index(rows[:, None], torch.arange(most, device=rows.device))
        scores = metric(words.repeat_interleave(most, dim=0), candidates.flatten()).view_as(candidates)
        return candidates.gather(1, scores.argmax(1, keepdim=True))[:, 0]
