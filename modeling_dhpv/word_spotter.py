"""Spotting words in a photo, by what an image-text network already knows of how each one looks.

A few thousand photos cannot teach the looks of a few thousand words, so the policy learns only how far to trust these.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .configuration_dhpv import DHPVConfig


class WordSpotter(nn.Module):
    common: Tensor  # what the looks of all words share, such as being text: (region_size,)
    looks: Tensor  # the rest of each word's, at unit length: (vocabulary, region_size)
    usual: Tensor  # the mean of its best match over the training photos: (vocabulary,)
    spread: Tensor  # and that match's standard deviation: (vocabulary,)

    def __init__(self, config: DHPVConfig) -> None:
        super().__init__()
        self.register_buffer("common", torch.zeros(config.region_size))
        self.register_buffer("looks", torch.zeros(config.vocab_size, config.region_size))
        self.register_buffer("usual", torch.zeros(config.vocab_size))
        self.register_buffer("spread", torch.ones(config.vocab_size))
        self.trust = nn.Linear(config.embedding_size, 1)

    def fit(self, looks: Tensor, features: Tensor, mask: Tensor) -> None:
        """Take the `looks` of the vocabulary's last words, and learn from some photos what match is usual for them."""
        new = slice(len(self.looks) - len(looks), None)
        if new.start == 0:
            self.common.copy_(looks.mean(0))
        self.looks[new] = functional.normalize(looks - self.common)
        matches = self.best_matches(features, mask)[:, new]
        self.usual[new], self.spread[new] = matches.mean(0), matches.std(0, correction=0)
        # A few photos may be alike by chance, and any other would then show the word overwhelmingly.
        self.spread[new].clamp_(min=max(0.5 * float(self.spread.median()), 1e-4))

    def best_matches(self, features: Tensor, mask: Tensor) -> Tensor:
        """Each word's highest cosine with any region of a photo: (photos, vocabulary)."""
        cosines = functional.normalize(features.to(self.looks.dtype), dim=2) @ self.looks.T
        return cosines.masked_fill_(~mask[..., None], -1).amax(1)

    def forward(self, features: Tensor, mask: Tensor, embeddings: Tensor) -> Tensor:
        """The evidence (photos, vocabulary) for each word, whose embedding says how visible a thing it names."""
        surprise = (self.best_matches(features, mask) - self.usual) / self.spread
        return surprise * (1 + self.trust(embeddings)[:, 0])
