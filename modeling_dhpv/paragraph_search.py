"""Writing paragraphs: the Manager plans a sentence, the Worker writes it, until each paragraph is long enough."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from .generation_limits import TokenLimits
from .layers import fixed_weights
from .manager import Manager, ManagerState, Plan, Scene
from .sentence_search import Beams, Drafts, best_of_each_photo, search_sentences, write_sentences
from .token_layout import FULL_STOP, PAD, align_left, align_right, keep, sentence_mask, to_grid
from .word_rules import WordRules
from .worker import Briefs, Worker


class Paragraphs(NamedTuple):
    """Unfinished paragraphs, sorted by photo."""

    photos: Tensor  # (paragraphs,)
    places: Tensor  # each one's row in the output, or its team of beams: (paragraphs,)
    history: Tensor  # aligned right: (paragraphs, length)
    previous: Tensor  # the encoding of the latest sentence: (paragraphs, embedding_size)
    outlines: Tensor  # the topics so far: (paragraphs, most sentences, hidden_size)
    new_tokens: Tensor  # (paragraphs,)
    most_tokens: Tensor  # the new tokens past these are cut off: (paragraphs,)
    log_probs: Tensor  # kept by beam search only: (paragraphs,)

    def select(self, rows: Tensor) -> "Paragraphs":
        return Paragraphs(*(field.index_select(0, rows) for field in self))


class ParagraphWriter:
    """Writes paragraphs for one batch of photos.

    Args:
        judge: For `num_candidates`: values (rows,) of paragraphs (rows, length) for their photos (rows,).
        on_words: Called with the words of each step of greedy or sampled decoding.
    """

    def __init__(
        self,
        manager: Manager,
        worker: Worker,
        scene: Scene,
        rules: WordRules,
        judge: Callable[[Tensor, Tensor], Tensor] | None = None,
        on_words: Callable[[Tensor], None] | None = None,
    ) -> None:
        self.manager, self.worker, self.scene, self.rules = manager, worker, scene, rules
        self.options, self.judge, self.on_words = rules.options, judge, on_words

    def write(self, openings: Tensor | None = None, limits: TokenLimits | None = None) -> Tensor:
        """Flat ids (photos x num_return_sequences, length), after each photo's `openings` (photos, length)."""
        if openings is None:
            openings = self.scene.mask.new_zeros(len(self.scene.mask), 0, dtype=torch.long)
        with fixed_weights(), torch.inference_mode():
            ids = self._write(openings, limits or TokenLimits(self.options, openings.shape[1]))
        return ids.clone()  # an ordinary tensor, which can be trained on

    def _write(self, openings: Tensor, limits: TokenLimits) -> Tensor:
        options = self.options
        copies = options.num_beam_groups if options.num_beams > 1 else options.num_return_sequences
        photos = torch.arange(len(self.scene.mask), device=self.scene.mask.device).repeat_interleave(copies)
        sentences, starts = _split_off_unfinished(openings.to(photos)[photos])
        paragraphs, state = self._begin(photos, sentences, limits)

        finished = []
        while len(paragraphs.photos):
            plan, state = self.manager.step(self.scene, paragraphs.photos, paragraphs.previous, state)
            parents, paragraphs = self._add_sentence(paragraphs, plan, starts)
            starts = None
            if limits.criteria:
                most = map(limits.most_of, paragraphs.history, paragraphs.new_tokens.tolist())
                paragraphs = paragraphs._replace(most_tokens=photos.new_tensor(list(most)))
            ended = self._has_ended(paragraphs, plan.stop_logits[parents], limits)
            finished.append(paragraphs.select(ended.nonzero()[:, 0]))
            going = (~ended).nonzero()[:, 0]
            paragraphs, state = paragraphs.select(going), state.select(parents[going])
        return self._collect(finished, limits)

    def _begin(self, photos: Tensor, history: Tensor, limits: TokenLimits) -> tuple[Paragraphs, ManagerState]:
        """Let the Manager read the opening sentences."""
        previous = self.worker.encode_sentences(photos.new_full((len(photos), 1), PAD))
        state = self.manager.initial_state(len(photos))
        outlines = self.scene.mean.new_zeros(len(photos), 0, self.manager.topic_size, dtype=previous.dtype)
        for sentences in to_grid(history).unbind(1) if history.numel() else ():
            present = sentence_mask(sentences)[:, None]
            plan, after = self.manager.step(self.scene, photos, previous, state)
            outlines = torch.cat([outlines, plan.topics[:, None].to(outlines)], dim=1)
            previous = self.worker.encode_sentences(sentences).where(present, previous)
            state = after.where(present, state)
        places = torch.arange(len(photos), device=photos.device)
        zeros = torch.zeros_like(photos)
        return Paragraphs(photos, places, history, previous, outlines, zeros, zeros + limits.most, zeros.float()), state

    def _add_sentence(self, paragraphs: Paragraphs, plan: Plan, starts: Tensor | None) -> tuple[Tensor, Paragraphs]:
        """The longer paragraphs, and the row of `paragraphs` that each one continues."""
        outlines, counts = functional.pad(paragraphs.outlines, (0, 0, 0, 1)), (paragraphs.history == FULL_STOP).sum(1)
        outlines[torch.arange(len(counts), device=counts.device), counts] = plan.topics.to(outlines)
        paragraphs = paragraphs._replace(outlines=outlines)
        if starts is not None:  # they will be counted with their sentences, but are not new
            paragraphs = paragraphs._replace(new_tokens=paragraphs.new_tokens - (starts != PAD).sum(1))
        briefs = Briefs(plan.topics, paragraphs.photos, paragraphs.history, outlines)
        drafts = self._drafts(briefs, starts)
        parents, log_probs = drafts.briefs, paragraphs.log_probs
        if self.options.num_beams > 1:
            beams = Beams(paragraphs.places, log_probs, paragraphs.new_tokens)
            parents, sentences, log_probs = search_sentences(drafts, beams)
            paragraphs = paragraphs.select(parents)
        else:
            draws = drafts.random_draws(len(parents)) if self.options.do_sample else None
            sentences = write_sentences(drafts, draws=draws, on_words=self.on_words)
        if self.options.num_candidates > 1:
            sentences = self._best_candidates(briefs, starts, sentences)
        return parents, paragraphs._replace(
            history=align_right(torch.cat([paragraphs.history, sentences], dim=1)),
            previous=self.worker.encode_sentences(sentences),
            new_tokens=paragraphs.new_tokens + (sentences != PAD).sum(1),
            log_probs=log_probs,
        )

    def _drafts(self, briefs: Briefs, starts: Tensor | None) -> Drafts:
        return Drafts(self.worker, self.scene, briefs, self.rules, starts)

    def _best_candidates(self, briefs: Briefs, starts: Tensor | None, sentences: Tensor) -> Tensor:
        """Sample rivals to `sentences`, and keep those that leave the paragraphs with the highest value."""
        assert self.judge is not None
        count, drafts = self.options.num_candidates, self._drafts(briefs, starts)
        rows = drafts.briefs
        rivals = write_sentences(
            drafts, rows.repeat_interleave(count - 1), drafts.random_draws(len(rows) * (count - 1))
        )
        candidates = torch.cat([sentences[:, None], rivals.unflatten(0, (len(rows), count - 1))], dim=1)
        owners = rows.repeat_interleave(count)
        values = self.judge(torch.cat([briefs.before[owners], candidates.flatten(0, 1)], dim=1), briefs.photos[owners])
        return candidates[rows, values.view(-1, count).argmax(1)]

    def _has_ended(self, paragraphs: Paragraphs, stop_logits: Tensor, limits: TokenLimits) -> Tensor:
        options = self.options
        ended = (paragraphs.history == FULL_STOP).sum(1) >= options.sentence_limit
        if not options.num_sentences:
            words = self.rules.count_words(paragraphs.history)
            wants_to_stop = stop_logits > 0
            if options.target_words is not None:
                wants_to_stop |= words >= options.target_words
            ended |= wants_to_stop & (words >= options.min_words)
        if limits.fewest > 0:
            ended &= paragraphs.new_tokens >= limits.fewest
        return ended | (paragraphs.new_tokens >= paragraphs.most_tokens) if limits.can_cut else ended

    def _collect(self, finished: list[Paragraphs], limits: TokenLimits) -> Tensor:
        options = self.options
        ids = align_left(pad_sequence([row for part in finished for row in part.history], True, PAD))
        places = torch.cat([part.places for part in finished])
        new_tokens = torch.cat([part.new_tokens for part in finished])
        if limits.can_cut:
            excess = (new_tokens - torch.cat([part.most_tokens for part in finished])).clamp(min=0)
            ids = keep(ids, torch.arange(ids.shape[1], device=ids.device) < ((ids != PAD).sum(1) - excess)[:, None])
        if options.num_beams == 1:
            return align_left(ids[places.argsort()])

        ranking = torch.cat([part.log_probs for part in finished]) / new_tokens**options.length_penalty
        best = best_of_each_photo(ranking, places // options.num_beam_groups, options.num_return_sequences)
        if len(best) < len(self.scene.mask) * options.num_return_sequences:
            raise ValueError(f"fewer than num_return_sequences={options.num_return_sequences} paragraphs are possible")
        return align_left(ids[best])


def _split_off_unfinished(openings: Tensor) -> tuple[Tensor, Tensor | None]:
    """The whole sentences, aligned right, and what follows them, aligned left, if anything does."""
    if not openings.numel():
        return openings, None
    is_whole = (openings == FULL_STOP).flip(1).cumsum(1).flip(1) > 0
    starts = align_left(keep(openings, ~is_whole))
    return align_right(keep(openings, is_whole)), starts if starts.numel() else None
