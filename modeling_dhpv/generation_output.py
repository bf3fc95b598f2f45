"""What `generate()` can tell about the paragraphs that it wrote."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.utils import ModelOutput

from .manager import Scene
from .token_layout import PAD, align_left, keep, sentence_mask, spread
from .word_rules import WordRules
from .worker import Briefs, Prefixes, Worker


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
        scores: With `output_scores`, the logits (paragraphs, vocabulary) after penalties and temperature, for each
            column of `sequences` past the shortest opening. A token that was given, and padding, are certain.
        sequences_scores: With `output_scores` and beams, (paragraphs,): the mean of the new tokens' log-probabilities,
            with the length raised to `length_penalty`.
        beam_indices: Always None, since each row of `scores` already belongs to that row of `sequences`.
    """

    sequences: Tensor | None = None
    sentence_mask: Tensor | None = None
    region_attentions: Tensor | None = None
    worker_attentions: Tensor | None = None
    stop_probabilities: Tensor | None = None
    sentence_log_probs: Tensor | None = None
    confidences: Tensor | None = None
    word_values: Tensor | None = None
    scores: tuple[Tensor, ...] | None = None
    sequences_scores: Tensor | None = None
    beam_indices: None = None


class Review(NamedTuple):
    """All that was written, and which sentences of it stay."""

    grid: Tensor
    is_new: Tensor  # shaped like the grid, off for the opening and for padding
    kept: Tensor  # (paragraphs, sentences)
    confidences: Tensor | None  # (paragraphs, sentences)

    @property
    def sequences(self) -> Tensor:
        return align_left(keep(self.grid, self.kept[..., None]).flatten(1))

    def of_kept_tokens(self, by_token: Tensor) -> Tensor:
        """From a row for each of `grid[grid != PAD]` to the layout of `sequences`."""
        stays = self.kept[..., None].expand_as(self.grid)[self.grid != PAD]
        return spread(by_token[stays], self.sequences != PAD)


def explain(model: Any, scene: Scene, review: Review, rules: WordRules) -> ParagraphOutput:
    grid, _, kept, confidences = review
    present, counts = sentence_mask(grid), kept.sum(1, keepdim=True)
    plan, briefs = model.plan(scene, grid)
    words, worker = grid[present], model.worker
    mask = torch.arange(int(counts.max()), device=grid.device) < counts

    def of_kept(by_sentence: Tensor) -> Tensor:
        return spread(by_sentence[kept[present]], mask)

    word_values = scores = sequences_scores = None
    if model.value_network is not None:
        word_values = review.of_kept_tokens(model.value_network(model.read(scene, grid))[0][grid != PAD])
    if rules.options.output_scores:
        scores, sequences_scores = _scores(worker, scene, briefs, review, rules)
    return ParagraphOutput(
        sequences=review.sequences,
        sentence_mask=mask,
        region_attentions=of_kept(plan.attention),
        worker_attentions=of_kept(worker.attention(scene, briefs, words)) if worker.attends else None,
        stop_probabilities=of_kept(plan.stop_logits.sigmoid()),
        sentence_log_probs=of_kept(model.word_log_probs(scene, briefs, words).sum(1)),
        confidences=None if confidences is None else of_kept(confidences[present]),
        word_values=word_values,
        scores=scores,
        sequences_scores=sequences_scores,
    )


def _scores(
    worker: Worker, scene: Scene, briefs: Briefs, review: Review, rules: WordRules
) -> tuple[tuple[Tensor, ...], Tensor | None]:
    """By teacher forcing, so that no kind of search has to keep track of them."""
    grid, sequences = review.grid, review.sequences
    chunks: list[Tensor] = []
    given = keep(grid, ~review.is_new)[grid != PAD]

    def record(logits: Tensor, prefixes: Prefixes) -> Tensor:
        done = sum(len(chunk) for chunk in chunks)
        chunks.append(rules.unless_given(logits, prefixes, given[done : done + len(logits)]))
        return chunks[-1]

    chosen = torch.cat([log_probs for log_probs, _ in worker(scene, briefs, grid[sentence_mask(grid)], record)])
    scores = review.of_kept_tokens(torch.cat(chunks))
    scores[..., PAD + 1 :].masked_fill_(sequences[..., None] == PAD, -torch.inf)
    is_new = review.of_kept_tokens(given == PAD)
    scores = scores[:, int(((sequences != PAD) & ~is_new).sum(1).min()) :]
    if rules.options.num_beams == 1:
        return scores.unbind(1), None
    lengths = is_new.sum(1).clamp(min=1) ** rules.options.length_penalty
    return scores.log_softmax(2).unbind(1), review.of_kept_tokens(chosen).sum(1) / lengths
