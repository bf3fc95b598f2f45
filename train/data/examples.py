"""A split of the data as training examples: one paragraph's ids, with the regions of its photo."""

import copy
import hashlib
import json
import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dhpv.modeling_dhpv import IGNORED_LABEL
from dhpv.processing.feature_cache import CachedRegions, DatasetPhotos
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.scoring import tokenize
from dhpv.token_layout import FULL_STOP, PAD, UNKNOWN
from dhpv.train.recipe import DataSettings

logger = logging.getLogger(__name__)


class Split(NamedTuple):
    """Rows of text, some of which have regions."""

    name: str
    references: list[list[str]]
    regions: CachedRegions
    corpus: list[list[str]]  # the references of the whole split, of which the rows may be a part
    image_ids: list[str]
    photos: DatasetPhotos | None  # None for imported features
    judged: CachedRegions | None  # the judge's image tokens, if a stage needs them

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps([self.corpus, self.regions.fingerprint]).encode()).hexdigest()[:16]


def differ(references: list[list[str]]) -> bool:
    """Whether any two of the photos that have texts have different words."""
    words = (tokenize(" ".join(own)) for own in references if own)
    return any(one != other for one, other in pairwise(words))


class Batch(NamedTuple):
    region_features: Tensor  # (examples, regions, region_size)
    region_mask: Tensor  # (examples, regions)
    input_ids: Tensor  # (examples, length)
    rows: Tensor  # into the split: (examples,)

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(field.to(device) for field in self))

    def select(self, rows: slice) -> "Batch":
        return Batch(*(field[rows] for field in self))

    @property
    def photos(self) -> dict[str, Any]:
        return {"region_features": self.region_features, "region_mask": self.region_mask}

    @property
    def labelled(self) -> dict[str, Tensor]:
        return self.photos | {"labels": self.input_ids.masked_fill(self.input_ids == PAD, IGNORED_LABEL)}


class Examples:
    """Each paragraph of a split is one example, and so is each photo without a paragraph, which has no ids."""

    def __init__(self, split: Split, processor: DHPVProcessor, limits: DataSettings) -> None:
        self.split = split
        self.ids: list[np.ndarray] = []
        first_words = processor.vocabulary.first_words
        rows, all_tokens, cut_by_sentences, wordless = [], 0, 0, 0
        for row, references in enumerate(split.references):
            for sentences in processor.encode_sentences(references):
                if not sentences:
                    wordless += 1
                    continue
                all_tokens += sum(len(sentence) - 1 for sentence in sentences)
                cut_by_sentences += sum(len(sentence) - 1 for sentence in sentences[limits.max_sentences :])
                kept = (first_words(ids[:-1], limits.max_sentence_words) for ids in sentences[: limits.max_sentences])
                self.ids.append(np.array([token for words in kept for token in (*words, FULL_STOP)], np.int32))
                rows.append(row)

        self.rows = np.array(rows, np.int64)
        self._positions = {row: position for position, row in enumerate(split.regions.rows)}
        has_photo = np.isin(self.rows, split.regions.rows)
        self.with_photo, self.text_only = np.flatnonzero(has_photo), np.flatnonzero(~has_photo)
        self.one_a_photo = self.with_photo[np.unique(self.rows[self.with_photo], return_index=True)[1]]
        self.paragraphs = len(rows)
        bare = np.setdiff1d(split.regions.rows, self.rows)
        self.every_photo = np.concatenate([self.one_a_photo, len(rows) + np.arange(len(bare))])
        self.rows, self.ids = np.concatenate([self.rows, bare]), self.ids + [np.zeros(0, np.int32)] * len(bare)
        if len(bare):
            logger.info("%s: %d photos have no paragraph", split.name, len(bare))
        if not rows:
            return

        tokens = np.concatenate(self.ids)
        logger.info(
            "%s: %d paragraphs with a photo, %d without, %d with no word. Of their tokens, data.max_sentences cuts "
            "%.1f%%, data.max_sentence_words cuts %.1f%% and the vocabulary lacks %.1f%%",
            *(split.name, len(self.with_photo), len(self.text_only), wordless),
            100 * cut_by_sentences / all_tokens,
            100 * (all_tokens - cut_by_sentences - (tokens != FULL_STOP).sum()) / all_tokens,
            100 * (tokens == UNKNOWN).sum() / all_tokens,
        )

    def of_photos(self, limit: int | None = None) -> "Examples":
        """A view in whose epochs each of the first photos comes once, whether it has a paragraph or not."""
        view = copy.copy(self)
        view.with_photo, view.text_only = self.every_photo[:limit], self.text_only[:0]
        return view

    def text(self, examples: Sequence[int] | np.ndarray) -> Tensor:
        """Flat ids, (examples, length)."""
        return pad_sequence([torch.from_numpy(self.ids[example]) for example in examples], True, PAD).long()

    def batch(self, examples: np.ndarray, photos: np.ndarray | None = None) -> Batch:
        """The `examples` with their own regions, or with those of the examples `photos`."""
        rows = self.rows[examples if photos is None else photos]
        regions = self.split.regions.batch(self._positions[row] for row in rows)
        own_rows = torch.from_numpy(self.rows[examples])
        return Batch(regions["region_features"], regions["region_mask"], self.text(examples), own_rows)

    def epoch_size(self, text_only: float) -> int:
        return len(self.with_photo) + min(round(text_only * len(self.with_photo)), len(self.text_only))

    def epoch(self, number: int, text_only: float, seed: int) -> np.ndarray:
        """Every example with a photo and the next `text_only` times as many without, shuffled."""
        count = self.epoch_size(text_only) - len(self.with_photo)
        in_turn = np.random.default_rng(seed).permutation(self.text_only)
        extra = np.roll(in_turn, -number * count)[:count]
        return np.random.default_rng([seed, number]).permutation(np.concatenate([self.with_photo, extra]))

    def strangers(self, rows: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """For each of `rows`, the ids of a random paragraph of another row."""
        own, written = rows.cpu().numpy(), self.rows[: self.paragraphs]
        first, end = np.searchsorted(written, own), np.searchsorted(written, own, side="right")
        draws = torch.rand(len(own), dtype=torch.float64, generator=generator).numpy()
        chosen = (draws * (len(written) - (end - first))).astype(np.int64)
        return self.text(chosen + (chosen >= first) * (end - first)).to(rows.device)
