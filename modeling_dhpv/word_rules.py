"""From the Worker's logits to those of the policy that decoding, rollouts and policy gradients all use."""

import torch
from torch import Tensor
from transformers import (
    NoBadWordsLogitsProcessor,
    NoRepeatNGramLogitsProcessor,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from .generation_options import GenerationOptions
from .token_layout import FULL_STOP, PAD, START, UNKNOWN, align_right, keep, move_right
from .worker import Lexicon, Prefixes


class WordRules:
    def __init__(self, lexicon: Lexicon, options: GenerationOptions) -> None:
        self.lexicon, self.options, device = lexicon, options, lexicon.starts_word.device
        self.has_subwords = lexicon.tokens_per_word > 1
        self.max_tokens = options.max_sentence_words * lexicon.tokens_per_word
        self.unwritten = lexicon.unwritten.nonzero()[:, 0]
        self.not_openers = ~lexicon.starts_word
        # What an earlier use adds to a logit: a trigram's by the word's place in its sentence, a word's by the word.
        self.trigram_shifts = torch.full((self.max_tokens + 1, 1), -float(options.trigram_penalty), device=device)
        if options.opening_trigram_penalty is not None:
            self.trigram_shifts[:3] = -options.opening_trigram_penalty
        self.repeat_shifts = torch.full(lexicon.starts_word.shape, -float(options.repeat_penalty), device=device)
        self.repeat_shifts[list(options.repeatable_ids)] = 0

        self.repetition = None
        if options.repetition_penalty != 1:
            self.repetition = RepetitionPenaltyLogitsProcessor(float(options.repetition_penalty))
        self.constraints = list(options.logits_processor)
        if options.no_repeat_ngram_size:
            self.constraints.append(NoRepeatNGramLogitsProcessor(options.no_repeat_ngram_size))
        if options.bad_words_ids:
            self.constraints.append(NoBadWordsLogitsProcessor(options.bad_words_ids))
        self.warpers: list[TopKLogitsWarper | TopPLogitsWarper] = []
        if options.top_k:
            self.warpers.append(TopKLogitsWarper(options.top_k))
        if options.top_p < 1:
            self.warpers.append(TopPLogitsWarper(options.top_p))

    def count_words(self, ids: Tensor) -> Tensor:
        return self.lexicon.starts_word[ids].sum(-1)

    def __call__(self, logits: Tensor, prefixes: Prefixes) -> Tensor:
        """Apply the options to `logits` (rows, vocabulary), which may be overwritten."""
        if self.repetition:
            logits = self.repetition(prefixes.history, logits)  # type: ignore[arg-type]
        # Our penalties and bans add constants, so gradients pass through them as they are.
        self._penalise_repeats(logits.detach(), prefixes)
        if self.constraints:
            # Processors expect a prompt, and some pass over a text no longer than what they ban.
            history = torch.nn.functional.pad(prefixes.history, (1, 0), value=START)
            for constrain in self.constraints:
                logits = constrain(history, logits)
        if self.has_subwords and prefixes.may_have(self.options.max_sentence_words):
            self._close_after_last_word(logits, prefixes)
        self._keep_sentences_whole(logits.detach(), prefixes)
        if self.constraints and logits.amax(1).isinf().any():
            raise ValueError("bad_words_ids, no_repeat_ngram_size or logits_processor leave no word to write")
        if self.options.temperature != 1:
            logits = logits.div_(self.options.temperature)
        for warp in self.warpers:
            logits = warp(prefixes.history, logits)
        return logits

    def unless_given(self, logits: Tensor, prefixes: Prefixes, given: Tensor) -> Tensor:
        """Apply the options where `given` (rows,) is padding. Its other tokens are certain, whatever they say."""
        ruled = torch.full_like(logits, -torch.inf).scatter_(1, given[:, None], 0)
        free = (given == PAD).nonzero()[:, 0]
        if len(free):
            lengths = prefixes.lengths[free].clamp(max=self.max_tokens)  # a given sentence may be past the limit
            ruled[free] = self(logits[free], Prefixes(align_right(prefixes.history[free]), lengths))
        return ruled

    def _penalise_repeats(self, logits: Tensor, prefixes: Prefixes) -> None:
        if self.has_subwords:  # a word stands for itself by its first piece, and is never stopped halfway
            whole = ~self.lexicon.continues_word[prefixes.history]
            lengths = (whole & prefixes.in_sentence).sum(1)
            prefixes = Prefixes(move_right(keep(prefixes.history, whole)), lengths)
        history = prefixes.history
        if (self.options.trigram_penalty or self.options.opening_trigram_penalty) and history.shape[1] > 2:
            repeats = (history[:, :-2] == history[:, -2:-1]) & (history[:, 1:-1] == history[:, -1:])
            logits.scatter_add_(1, history[:, 2:], repeats * self.trigram_shifts.index_select(0, prefixes.lengths))
        if self.options.repeat_penalty:
            logits.scatter_add_(1, history, self.repeat_shifts[history] * prefixes.in_sentence)

    def _close_after_last_word(self, logits: Tensor, prefixes: Prefixes) -> None:
        """At the limit, a word may still be finished, and the chance of starting another goes to the full stop."""
        words = self.count_words(keep(prefixes.history, prefixes.in_sentence))
        full = (words >= self.options.max_sentence_words).nonzero()[:, 0]
        if len(full):
            rows, starts = logits[full], self.lexicon.starts_word
            closed = rows.masked_fill(starts, -torch.inf)
            closed[:, FULL_STOP] = torch.cat([rows[:, starts], rows[:, FULL_STOP, None]], dim=1).logsumexp(1)
            logits[full] = closed

    def _keep_sentences_whole(self, logits: Tensor, prefixes: Prefixes) -> None:
        """No special token, a word first, and a full stop at the limit."""
        logits[:, : UNKNOWN + 1] = -torch.inf
        if self.has_subwords:
            logits.index_fill_(1, self.unwritten, -torch.inf)
        if prefixes.length == 0:
            logits.masked_fill_(self.not_openers, -torch.inf)
        elif prefixes.length is None:
            opening = (prefixes.lengths == 0).nonzero()[:, 0]
            logits[opening] = logits[opening].masked_fill_(self.not_openers, -torch.inf)
        if prefixes.may_have(self.max_tokens):
            closing = (prefixes.lengths == self.max_tokens).nonzero()[:, 0]
            logits[closing] = -torch.inf
            logits[closing, FULL_STOP] = 0
