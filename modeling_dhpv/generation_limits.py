"""The limits that count tokens, and that may cut a paragraph inside a sentence."""

import sys

from torch import Tensor
from transformers import StoppingCriteriaList

from .generation_options import GenerationOptions
from .token_layout import PAD


class TokenLimits:
    """The fewest and the most new tokens after openings of `width` tokens."""

    def __init__(self, options: GenerationOptions, width: int) -> None:
        self.fewest = options.min_new_tokens or options.min_length - width
        self.most = options.max_new_tokens or (options.max_length or sys.maxsize) - width
        if self.most < 1:
            raise ValueError(f"an opening of {width} tokens leaves no room in a max_length of {options.max_length}")
        self.criteria = StoppingCriteriaList(options.stopping_criteria)
        self.can_cut = bool(self.criteria or options.max_new_tokens or options.max_length)
        self._verdicts: dict[tuple[int, ...], bool] = {}

    def most_of(self, paragraph: Tensor, new_tokens: int) -> int:
        """How many new tokens `paragraph` (length,) may have, given the last `new_tokens` of it."""
        if self.criteria:
            ids = paragraph[paragraph != PAD]
            tokens, width = tuple(ids.tolist()), len(ids) - new_tokens
            for end in range(width + 1, width + min(new_tokens, self.most) + 1):
                # A criterion may keep a state, so it is asked once about each text.
                if tokens[:end] not in self._verdicts:
                    self._verdicts[tokens[:end]] = bool(self.criteria(ids[None, :end], None))  # type: ignore[arg-type]
                if self._verdicts[tokens[:end]]:
                    return end - width
        return self.most
