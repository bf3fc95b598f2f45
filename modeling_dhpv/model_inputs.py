"""The processor's output, as every method of the model takes it."""

from typing import NamedTuple

import torch
from torch import Tensor

from .token_layout import FULL_STOP, PAD, align_right, keep

IGNORED_LABEL = -100


class Inputs(NamedTuple):
    """A batch of photos, with or without text.

    Args:
        region_features: (photos, regions, region_size).
        region_mask: (photos, regions), off for padding.
        region_boxes: Where the regions lie. Pictures need them; the network does not.
        input_ids: (photos, length), each sentence closed by a full stop, which the last may lack.
        labels: `input_ids` with -100 at the tokens that the loss leaves out.
        processor_fingerprint: Lets the model refuse the inputs of another checkpoint's processor.
        attention_mask: (photos, length), off at tokens that count as padding.
    """

    region_features: Tensor | None = None
    region_mask: Tensor | None = None
    region_boxes: Tensor | None = None
    input_ids: Tensor | None = None
    labels: Tensor | None = None
    processor_fingerprint: Tensor | None = None
    attention_mask: Tensor | None = None

    @property
    def photos(self) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The arguments of the model's `see`."""
        if self.region_features is None:
            raise ValueError(
                "region_features is missing: give the processor a photo. "
                'The "image-text-to-text" pipeline takes a path for text unless it also gets text=""'
            )
        return self.region_features, self.region_mask, self.processor_fingerprint

    def openings(self) -> Tensor:
        """The text to go on from: (photos, length), perhaps of length 0."""
        features = self.photos[0]
        if self.input_ids is None:
            if self.labels is None and self.attention_mask is not None and not self.attention_mask.all():
                raise ValueError("attention_mask needs input_ids: to hide regions, use region_mask")
            return features.new_zeros(len(features), 0, dtype=torch.long)
        if len(self.input_ids) != len(features):
            raise ValueError(f"input_ids holds {len(self.input_ids)} openings for {len(features)} photos")
        return self._unmasked(self.input_ids).to(features.device)

    def paragraphs(self) -> Tensor:
        """The text to score, with one more column for the full stop of a last sentence that lacks it."""
        ids, photos = self.input_ids, len(self.photos[0])
        if ids is None and self.labels is not None:
            ids = keep(self.labels, self.labels != IGNORED_LABEL)
        if ids is None or len(ids) != photos or not ((ids := self._unmasked(ids)) != PAD).any(1).all():
            raise ValueError(f"input_ids must hold one paragraph, not empty, for each of the {photos} photos")
        last = align_right(ids)[:, -1:]
        return torch.cat([ids, keep(torch.full_like(last, FULL_STOP), last != FULL_STOP)], dim=1)

    def scored(self, paragraphs: Tensor, labelled: Tensor) -> Tensor:
        """Which tokens of `paragraphs()` the loss counts: the `labelled` ones, and a full stop added after one."""
        assert self.labels is not None
        ids = paragraphs[:, :-1]
        if self.labels.shape != ids.shape or (self._unmasked(self.labels) != ids)[labelled].any():
            raise ValueError("labels must equal input_ids, unshifted, except where they are -100")
        last = (ids != PAD).cumsum(1).argmax(1, keepdim=True)
        return torch.cat([labelled, labelled.gather(1, last)], dim=1) & (paragraphs != PAD)

    def _unmasked(self, ids: Tensor) -> Tensor:
        if self.attention_mask is None:
            return ids
        if self.attention_mask.shape != ids.shape:
            raise ValueError(
                f"attention_mask is {tuple(self.attention_mask.shape)}, but the ids are {tuple(ids.shape)}"
            )
        return keep(ids, self.attention_mask.bool())
