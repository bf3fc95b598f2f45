"""The reward that looks at the photo: it pays for what is true and new, and charges for what is false."""

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from dhpv.processing.feature_cache import CachedRegions
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.processing.text_vocabulary import sentence_spans
from dhpv.scoring.claims import claims, new_words
from dhpv.scoring.judge import Judge
from dhpv.token_layout import PAD

# What a true sentence earns with no new content word, with one ("There is a sky."), with two, and with more.
NEWS_VALUES = np.array([-0.5, 0.3, 0.8, 1.0])
# The judge overlooks one false part among many true ones, so a sentence also pays for each word past these.
FREE_WORDS, WORD_COST = 10, 0.04


def sentence_rewards(sentences: list[str], chances: np.ndarray, false_cost: float) -> np.ndarray:
    """The expected reward of each of a paragraph's sentences, given its chance of being true."""
    values = NEWS_VALUES.take(new_words(sentences), mode="clip")
    excess = np.array([max(len(sentence.split()) - FREE_WORDS, 0) for sentence in sentences])
    return chances * values - (1 - chances) * false_cost - WORD_COST * excess


class Truth:
    """The judge, for paragraphs given as ids about the rows of one split."""

    def __init__(self, judge: Judge, image_tokens: CachedRegions, processor: DHPVProcessor) -> None:
        self.judge, self.image_tokens, self.processor = judge, image_tokens, processor
        self._positions = {row: position for position, row in enumerate(image_tokens.rows)}
        self._chances: dict[tuple[int, str], float] = {}
        self._waiting: set[tuple[int, str]] = set()

    def begin(self, ids: Tensor, rows: Tensor) -> None:
        """Start a step, whose paragraphs `ids` join the next ones that are judged, so that each photo is read once.

        A verdict rounds differently beside other sentences, so a step reuses none of an earlier step's.
        """
        self._chances.clear()
        self._waiting = {
            (row, claim)
            for line, row in zip(ids.tolist(), rows.tolist(), strict=True)
            for claim in claims(self._sentences(line))
        }

    def chances(self, ids: Tensor, rows: Tensor) -> list[np.ndarray]:
        """For each paragraph of `ids` (paragraphs, length), the chance that each of its sentences is true."""
        return self._judged([self._sentences(line) for line in ids.tolist()], rows.tolist())

    def rewards(self, ids: Tensor, rows: Tensor, false_cost: float) -> list[np.ndarray]:
        """For each paragraph, the reward of each of its sentences."""
        paragraphs = [self._sentences(line) for line in ids.tolist()]
        pairs = zip(self._judged(paragraphs, rows.tolist()), paragraphs, strict=True)
        return [sentence_rewards(texts, chances, false_cost) for chances, texts in pairs]

    def _sentences(self, ids: list[int]) -> list[str]:
        ids = [index for index in ids if index != PAD]
        return [self.processor.vocabulary.decode(ids[span.start : span.stop]) for span in sentence_spans(ids)]

    @torch.no_grad()
    def _judged(self, paragraphs: list[list[str]], rows: list[int]) -> list[np.ndarray]:
        keys = [[(row, claim) for claim in claims(sentences)] for sentences, row in zip(paragraphs, rows, strict=True)]
        lacking = defaultdict(list)
        for row, claim in sorted(self._waiting.union(*keys) - self._chances.keys()):
            lacking[row].append(claim)
        for row, texts in lacking.items():
            [tokens] = self.image_tokens.batch([self._positions[row]])["region_features"]
            self._chances |= zip([(row, text) for text in texts], self.judge(tokens, texts), strict=True)
        return [np.array([self._chances[key] for key in paragraph]) for paragraph in keys]
