"""`generate()`, as transformers users know it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin
from transformers.generation.streamers import BaseStreamer
from transformers.utils import ModelOutput

from .generation_options import GenerationOptions
from .manager import Scene
from .paragraph_search import ParagraphWriter
from .token_layout import FULL_STOP, PAD, align_left, align_right, keep, sentence_mask, spread, to_grid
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
        confidences: (paragraphs, sentences), each sentence's chance of being true, if the checkpoint has learned that.
        word_values: Shaped like `sequences`, the value of the sentence up to each token, if it has value networks.
    """

    sequences: Tensor | None = None
    sentence_mask: Tensor | None = None
    region_attentions: Tensor | None = None
    worker_attentions: Tensor | None = None
    stop_probabilities: Tensor | None = None
    sentence_log_probs: Tensor | None = None
    confidences: Tensor | None = None
    word_values: Tensor | None = None


class Review(NamedTuple):
    """All that was written, and which sentences of it stay."""

    grid: Tensor
    kept: Tensor  # (paragraphs, sentences)
    confidences: Tensor | None  # (paragraphs, sentences)

    @property
    def sequences(self) -> Tensor:
        return align_left(keep(self.grid, self.kept[..., None]).flatten(1))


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
            scene = self.see(region_features, region_mask, processor_fingerprint)
            openings = _check_openings(input_ids, len(scene.mask), options).to(self.device)
            return self._write(scene, openings, options, streamer)
        finally:
            if was_training:
                self.train()

    def _write(
        self: Any, scene: Scene, openings: Tensor, options: GenerationOptions, streamer: BaseStreamer | None
    ) -> Tensor | ParagraphOutput:
        def judge(paragraphs: Tensor, photos: Tensor) -> Tensor:
            return self.require("value_network").paragraph_values(self.read(scene, to_grid(paragraphs), photos))

        def review(paragraphs: Tensor) -> Review:
            grid = to_grid(paragraphs)
            if not (self.config.has_confidence and (options.min_confidence or options.return_dict_in_generate)):
                return Review(grid, sentence_mask(grid), None)
            confidences = self.value_network.confidences(self.read(scene, grid))
            given = (openings == FULL_STOP).sum(1, keepdim=True).repeat_interleave(len(grid) // len(openings), dim=0)
            is_fixed = torch.arange(grid.shape[1], device=grid.device) < given.clamp(min=1)
            return Review(grid, sentence_mask(grid) & (is_fixed | (confidences >= options.min_confidence)), confidences)

        if options.min_confidence and not self.config.has_confidence:
            raise ValueError(
                "min_confidence needs value networks that have learned the judge: "
                "train them with --stages value_networks --set value_networks.target=judge"
            )
        stream = _Stream(streamer, openings, options, review) if streamer else None
        rules = WordRules(self.worker.lexicon(), options)
        sequences = ParagraphWriter(self.manager, self.worker, scene, rules, judge, stream).write(openings)
        if streamer:
            streamer.end()
        if options.return_dict_in_generate:
            return self._explain(scene, review(sequences))
        return review(sequences).sequences if options.min_confidence else sequences

    def _explain(self: Any, scene: Scene, review: Review) -> ParagraphOutput:
        grid, kept, confidences = review
        present, counts = sentence_mask(grid), kept.sum(1, keepdim=True)
        plan, briefs = self.plan(scene, grid)
        words, worker = grid[present], self.worker
        mask = torch.arange(int(counts.max()), device=grid.device) < counts

        def of_kept(by_sentence: Tensor) -> Tensor:
            return spread(by_sentence[kept[present]], mask)

        word_values = None
        if self.value_network is not None:
            word_values = self.value_network(self.read(scene, grid))[0][(grid != PAD) & kept[..., None]]
        return ParagraphOutput(
            sequences=review.sequences,
            sentence_mask=mask,
            region_attentions=of_kept(plan.attention),
            worker_attentions=of_kept(worker.attention(scene, briefs, words)) if worker.attends else None,
            stop_probabilities=of_kept(plan.stop_logits.sigmoid()),
            sentence_log_probs=of_kept(self.word_log_probs(scene, briefs, words).sum(1)),
            confidences=None if confidences is None else of_kept(confidences[present]),
            word_values=None if word_values is None else spread(word_values, review.sequences != PAD),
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


class _Stream:
    """Hands a streamer each token as it comes or, under `min_confidence`, each sentence once it is known to stay."""

    def __init__(
        self, streamer: BaseStreamer, openings: Tensor, options: GenerationOptions, review: Callable[[Tensor], Review]
    ) -> None:
        if max(len(openings), options.num_return_sequences, options.num_beams, options.num_candidates) > 1:
            raise ValueError("streamer needs one photo and one sequence, without num_beams or num_candidates")
        self.streamer, self.options, self.review = streamer, options, review
        self.written, self.sent = openings, openings.shape[1]
        self.room = options.max_new_tokens or math.inf
        streamer.put(openings.cpu())

    def __call__(self, word: Tensor) -> None:
        self.room -= 1
        if self.room < 0:
            return
        shown = self.written = torch.cat([self.written, word[None]], dim=1)
        if self.options.min_confidence:
            if word != FULL_STOP and self.room:
                return
            shown = self.review(self.written).sequences
        for token in shown[0, self.sent :].cpu():
            self.streamer.put(token[None])
        self.sent = shown.shape[1]
