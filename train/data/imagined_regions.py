"""Regions for paragraphs that have no photo, so that every stage can learn from them.

A ridge regression, fitted on the paragraphs that have one, says how each word moves a photo's mean features. A
paragraph without a photo borrows the regions of one whose paragraph is alike, moved by the difference in their words.
The borrowed regions keep all that the text does not mention, so the model never meets features that are too clean.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dhpv.manager import masked_mean
from dhpv.token_layout import PAD

from .examples import Batch, Examples

# These bound the fit's time and memory, whatever the size of the data.
MAX_DONORS = 8192
MAX_WORDS = 2048
CHUNK = 128

NEIGHBOURS = 16
RIDGE = 1.0


def _chunks(examples: np.ndarray) -> Iterator[np.ndarray]:
    return (examples[start : start + CHUNK] for start in range(0, len(examples), CHUNK))


class ImaginedRegions:
    def __init__(self, examples: Examples, vocab_size: int) -> None:
        self.examples, self.vocab_size = examples, vocab_size
        donors = examples.with_photo[:: -(-len(examples.with_photo) // MAX_DONORS)]
        counts = torch.stack([self._presence(chunk).sum(0) for chunk in _chunks(donors)]).sum(0)
        self.words = counts.argsort(descending=True, stable=True)[: min(MAX_WORDS, int((counts > 0).sum()))]
        self.rarity = (len(donors) / counts[self.words]).log()

        bags = torch.cat([self._bags(chunk) for chunk in _chunks(donors)])
        means = torch.cat([masked_mean(*examples.batch(chunk)[:2]) for chunk in _chunks(donors)])
        usual_bag = bags.mean(0)
        bags -= usual_bag
        self.effects = torch.linalg.solve(bags.T @ bags + RIDGE * torch.eye(len(self.words)), bags.T @ means)

        scaled_effects = self.effects / means.std(0).clamp(min=1e-4)
        looks = functional.normalize(bags @ scaled_effects)
        self.neighbours = np.zeros((len(examples.rows), min(NEIGHBOURS, len(donors))), np.int64)
        for chunk in _chunks(examples.text_only):
            likeness = (self._bags(chunk) - usual_bag) @ scaled_effects @ looks.T
            self.neighbours[chunk] = donors[likeness.topk(self.neighbours.shape[1]).indices.numpy()]

    def batch(self, chosen: np.ndarray, generator: torch.Generator | None = None) -> Batch:
        """Like `Examples.batch`, with fresh regions for the examples that lack them."""
        lacking = np.isin(chosen, self.examples.text_only)
        draws = torch.randint(self.neighbours.shape[1], (len(chosen),), generator=generator)
        photos = np.where(lacking, self.neighbours[chosen, draws.numpy()], chosen)
        batch = self.examples.batch(chosen, photos)
        batch.region_features.add_(((self._bags(chosen) - self._bags(photos)) @ self.effects)[:, None])
        return batch

    def _presence(self, chosen: np.ndarray) -> Tensor:
        presence = torch.zeros(len(chosen), self.vocab_size).scatter_(1, self.examples.text(chosen), 1.0)
        presence[:, PAD] = 0
        return presence

    def _bags(self, chosen: np.ndarray) -> Tensor:
        """Which words each paragraph has, weighted by rarity, at unit length: (examples, words)."""
        return functional.normalize(self._presence(chosen)[:, self.words] * self.rarity)
