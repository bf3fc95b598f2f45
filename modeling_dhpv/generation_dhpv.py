"""`generate()`, as transformers users know it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin
from transformers.generation.streamers import BaseStreamer
from transformers.utils import ModelOutput

from .generation_options import GenerationOptions
from .manager import Regions, masked_mean
from .paragraph_search import ParagraphWriter
from .token_layout import FULL_STOP, PAD, align_left, align_right, sentence_mask, spread, to_grid
from .word_rules import WordRules


@dataclass
class ParagraphOutput(ModelOutput):
    """Generated paragraphs, and why they came out as they did.

    Args:
        sequences: (paragraphs, length) token ids.
        sentence_mask: (paragraphs, sentences), on for the sentences that exist.
        region_attentions: (paragraphs, sentences, regions), the Manager's attention (Eq. 1).
        worker_attentions: The same for the Worker, averaged over the sentence's words, if the Worker attends.
        stop_probabilities: (paragraphs, sentences), the probability that the sentence is the last (Eq. 4).
        sentence_log_probs: (paragraphs, sentences), under the model itself, without penalties or temperature.
    """

    sequences: Tensor | None = None
    sentence_mask: Tensor | None = None
    region_attentions: Tensor | None = None
    worker_attentions: Tensor | None = None
    stop_probabilities: Tensor | None = None
    sentence_log_probs: Tensor | None = None


class DHPVGenerationMixin(GenerationMixin):
    @torch.no_grad()
    def generate(  # type: ignore[override]
        self: Any,
        region_features: Tensor,
        region_mask: Tensor | None = None,
        region_boxes: Tensor | None = None,
        input_ids: Tensor | None = None,
        labels: Tensor | None = None,
        processor_fingerprint: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        streamer: BaseStreamer | None = None,
        **overrides: Any,
    ) -> Tensor | ParagraphOutput:
        """Write a paragraph for each photo.

        Args:
            region_features, region_mask, region_boxes, labels, processor_fingerprint: The processor's output.
            input_ids: (photos, length), whole sentences that the paragraphs open with.
            generation_config: Options in place of the checkpoint's own.
            streamer: Receives the opening and then each token of a single greedy or sampled paragraph.
            overrides: Any field of `GenerationOptions`.

        Returns:
            Token ids (photos x num_return_sequences, length), or with `return_dict_in_generate` a `ParagraphOutput`.
        """
        if streamer:
            overrides.setdefault("num_beams", 1)
        options = GenerationOptions.resolve(generation_config or self.generation_config, **overrides)
        was_training = self.training
        if was_training:
            self.eval()
        try:
            features, mask = self.standardize(region_features, region_mask, processor_fingerprint)
            openings = _check_openings(input_ids, len(mask), options)
            regions = self.manager.see(features, mask)
            sequences = ParagraphWriter(
                self.manager,
                self.worker,
                regions,
                WordRules(self.config, options, self.device),
                judge=self._judge(masked_mean(features, mask)) if options.num_candidates > 1 else None,
                on_words=_stream(streamer, openings, options) if streamer else None,
            ).write(openings)
            if streamer:
                streamer.end()
            return self._explain(regions, sequences) if options.return_dict_in_generate else sequences
        finally:
            if was_training:
                self.train()

    def _judge(self: Any, mean_features: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        value_network = self.require("value_network")
        return lambda paragraphs, photos: value_network.paragraph_values(mean_features[photos], to_grid(paragraphs))

    def _explain(self: Any, regions: Regions, sequences: Tensor) -> ParagraphOutput:
        grid = to_grid(sequences)
        present = sentence_mask(grid)
        plan, briefs = self.plan(regions, grid)
        words, worker = grid[present], self.worker
        return ParagraphOutput(
            sequences=sequences,
            sentence_mask=present,
            region_attentions=spread(plan.attention, present),
            worker_attentions=spread(worker.attention(regions, briefs, words), present) if worker.heads else None,
            stop_probabilities=spread(plan.stop_logits.sigmoid(), present),
            sentence_log_probs=spread(self.word_log_probs(regions, briefs, words).sum(1), present),
        )


def _check_openings(input_ids: Tensor | None, photos: int, options: GenerationOptions) -> Tensor:
    if input_ids is None:
        return torch.zeros(photos, 0, dtype=torch.long)
    if len(input_ids) != photos:
        raise ValueError(f"input_ids holds {len(input_ids)} openings for {photos} photos")
    last_tokens = align_right(input_ids)[:, -1:]
    if ((last_tokens != FULL_STOP) & (last_tokens != PAD)).any():
        raise ValueError("input_ids must hold whole sentences, each closed by a full stop")
    if (sentences := int((input_ids == FULL_STOP).sum(1).max())) >= options.sentence_limit:
        raise ValueError(
            f"an opening of {sentences} sentences leaves no room in a paragraph of {options.sentence_limit}: "
            "raise max_sentences or num_sentences"
        )
    return align_left(input_ids)


def _stream(streamer: BaseStreamer, openings: Tensor, options: GenerationOptions) -> Callable[[Tensor], None]:
    if max(len(openings), options.num_return_sequences, options.num_beams, options.num_candidates) > 1:
        raise ValueError("streamer needs one photo and one sequence, without num_beams or num_candidates")
    streamer.put(openings.cpu())
    streamed = 0

    def put(words: Tensor) -> None:
        nonlocal streamed
        streamed += 1
        if streamed <= (options.max_new_tokens or streamed):
            streamer.put(words.cpu())

    return put
