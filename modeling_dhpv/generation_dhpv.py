"""`generate()`, as transformers users know it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, GenerationMixin
from transformers.generation.streamers import BaseStreamer

from .ensemble import Ensemble, check_members
from .generation_limits import TokenLimits
from .generation_options import GenerationOptions
from .generation_output import ParagraphOutput, Review, explain
from .manager import Scene
from .model_inputs import Inputs
from .paragraph_search import ParagraphWriter
from .token_layout import FULL_STOP, PAD, align_left, has_fresh_token, sentence_mask, to_grid
from .word_rules import WordRules


class DHPVGenerationMixin(GenerationMixin):
    @torch.no_grad()
    def generate(  # type: ignore[override]
        self: Any,
        *tensors: Tensor | None,
        generation_config: GenerationConfig | None = None,
        streamer: BaseStreamer | None = None,
        ensemble: Sequence[Any] = (),
        **arguments: Any,
    ) -> Tensor | ParagraphOutput:
        """Write a paragraph for each photo.

        Args:
            tensors, arguments: The processor's output (`Inputs`), whose `input_ids` open the paragraphs, and any field
                of `GenerationOptions`.
            generation_config: More options. What it leaves unset stays as the checkpoint has it.
            streamer: Receives the opening and then each token of a single greedy or sampled paragraph.
            ensemble: Other models with the same processor, whose probabilities are averaged with this one's.

        Returns:
            Token ids (photos x num_return_sequences, length), or with `return_dict_in_generate` a `ParagraphOutput`.
        """
        inputs = Inputs(*tensors, **{name: arguments.pop(name) for name in Inputs._fields if name in arguments})
        if streamer is not None:
            arguments.setdefault("num_beams", 1)
        options = GenerationOptions.resolve(self.generation_config, generation_config, **arguments)
        check_members(self, ensemble)
        if ensemble and options.output_scores:
            raise ValueError("output_scores cannot go with an ensemble")
        models = [self, *ensemble]
        in_training = [model.eval() for model in models if model.training]
        try:
            scenes = [model.see(*inputs.photos) for model in models]
            halves = [Ensemble(models, scenes)] * 2 if ensemble else [self.manager, self.worker]
            return self._write(halves, scenes[0], align_left(inputs.openings()), options, streamer)
        finally:
            for model in in_training:
                model.train()

    def _write(
        self: Any,
        halves: Sequence[Any],
        scene: Scene,
        openings: Tensor,
        options: GenerationOptions,
        streamer: BaseStreamer | None,
    ) -> Tensor | ParagraphOutput:
        """`halves` are the Manager and the Worker that write."""

        def judge(paragraphs: Tensor, photos: Tensor) -> Tensor:
            return self.require("value_network").paragraph_values(self.read(scene, to_grid(paragraphs), photos))

        def review(paragraphs: Tensor) -> Review:
            grid, given = to_grid(paragraphs), (openings != PAD).sum(1).repeat_interleave(options.num_return_sequences)
            is_new = (grid != PAD) & ((grid != PAD).flatten(1).cumsum(1) > given[:, None]).view_as(grid)
            if not self.config.has_confidence:
                return Review(grid, is_new, sentence_mask(grid), None)
            confidences = self.value_network.confidences(self.read(scene, grid))
            # A repeat is as likely to be true as what it repeats, so its confidence alone would keep it.
            earns_place = (confidences >= options.min_confidence) & (
                has_fresh_token(grid) | (not options.min_confidence)
            )
            kept = sentence_mask(grid) & (~is_new[..., 0] | earns_place)
            kept[:, 0] = True
            return Review(grid, is_new, kept, confidences)

        if options.min_confidence and not self.config.has_confidence:
            raise ValueError(
                "min_confidence needs value networks that have learned the judge: "
                "train them with --stages value_networks --set value_networks.target=judge"
            )
        if (sentences := int((openings == FULL_STOP).sum(1).max())) >= options.sentence_limit:
            raise ValueError(
                f"an opening of {sentences} sentences leaves no room in a paragraph of {options.sentence_limit}: "
                "raise max_sentences or num_sentences"
            )
        rules, limits = WordRules(self.worker.lexicon(), options), TokenLimits(options, openings.shape[1])
        stream = None if streamer is None else _Stream(streamer, openings, options, limits, review)
        sequences = ParagraphWriter(halves[0], halves[1], scene, rules, judge, stream).write(openings, limits)
        if streamer is not None:
            streamer.end()
        if options.return_dict_in_generate:
            return explain(self, scene, review(sequences), rules)
        return review(sequences).sequences if options.min_confidence else sequences


class _Stream:
    """Hands a streamer each token as it comes or, under `min_confidence`, each sentence once it is known to stay."""

    def __init__(
        self,
        streamer: BaseStreamer,
        openings: Tensor,
        options: GenerationOptions,
        limits: TokenLimits,
        review: Callable[[Tensor], Review],
    ) -> None:
        if max(len(openings), options.num_return_sequences, options.num_beams, options.num_candidates) > 1:
            raise ValueError("streamer needs one photo and one sequence, without num_beams or num_candidates")
        self.streamer, self.options, self.limits, self.review = streamer, options, limits, review
        self.written, self.sent = openings, openings.shape[1]
        self.new_tokens, self.is_cut = 0, False
        streamer.put(openings.cpu())

    def __call__(self, word: Tensor) -> None:
        if self.is_cut:
            return
        shown = self.written = torch.cat([self.written, word[None]], dim=1)
        self.new_tokens += 1
        self.is_cut = self.new_tokens == self.limits.most_of(shown[0], self.new_tokens)
        put_confidences = getattr(self.streamer, "put_confidences", None)
        if (self.options.min_confidence or put_confidences) and (self.is_cut or word == FULL_STOP):
            review = self.review(self.written)
            shown = review.sequences
            if put_confidences and review.confidences is not None:
                put_confidences(review.confidences[review.kept].tolist())
        elif self.options.min_confidence:
            return
        for token in shown[0, self.sent :].cpu():
            self.streamer.put(token[None])
        self.sent = shown.shape[1]
