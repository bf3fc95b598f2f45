"""Writing one sentence for each brief: greedily, by sampling or by beam search."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .generation_options import GenerationOptions
from .manager import Scene
from .token_layout import FULL_STOP, PAD, START, rank_in_group
from .word_rules import WordRules
from .worker import Briefs, Prefixes, Worker


class Drafts:
    """Unfinished sentences, all of one length. At first there is an empty one for each brief.

    Args:
        starts: (briefs, length), padded: the words that each brief's sentences must begin with, in any search.
    """

    def __init__(
        self, worker: Worker, scene: Scene, briefs: Briefs, rules: WordRules, starts: Tensor | None = None
    ) -> None:
        self.decoder, self.rules = worker.begin(scene, briefs), rules
        self.max_length = 1 + max(rules.max_tokens, 0 if starts is None else starts.shape[1])
        self.starts = None if starts is None else functional.pad(starts, (0, self.max_length), value=PAD)
        self.briefs = torch.arange(len(briefs.photos), device=briefs.photos.device)
        self.history = briefs.before
        self.last_words = torch.full_like(self.briefs, START)
        self.length = 0

    def next_logits(self) -> Tensor:
        """Eq. 5 and 6 for the next word of each draft: (drafts, vocabulary)."""
        prefixes = Prefixes(self.history, torch.full_like(self.briefs, self.length), self.length)
        logits = self.decoder.step(self.last_words, self.briefs, prefixes)
        if self.starts is None:
            return self.rules(logits, prefixes)
        return self.rules.unless_given(logits, prefixes, self.starts[self.briefs, self.length])

    @property
    def is_free(self) -> bool:
        """Whether any sentence's next word is not among its `starts`."""
        return self.starts is None or bool((self.starts[self.briefs, self.length] == PAD).any())

    def extend(self, parents: Tensor | None, words: Tensor) -> None:
        """Replace the drafts by `parents`, or keep them all, each one word longer. Their photos must stay sorted."""
        if parents is not None:
            self.briefs, self.history = self.briefs.index_select(0, parents), self.history.index_select(0, parents)
            self.decoder.select(parents)
        self.history, self.last_words = torch.cat([self.history, words[:, None]], dim=1), words
        self.length += 1

    def random_draws(self, rows: int) -> Tensor:
        """Uniform numbers in (0, 1], one for each word of `rows` sampled sentences."""
        return 1 - torch.rand(rows, self.max_length, device=self.briefs.device)


def write_sentences(
    drafts: Drafts,
    briefs: Tensor | None = None,
    draws: Tensor | None = None,
    given: Tensor | None = None,
    on_words: Callable[[Tensor], None] | None = None,
) -> Tensor:
    """Finish the drafts. Sentences that start alike share one draft until they part.

    Args:
        briefs: (sentences,), the brief of each sentence; one sentence for each brief by default.
        draws: (sentences, max_length) from `Drafts.random_draws`, to sample; the likeliest words without.
        given: (sentences, max_length), words that the sentences must start with, padded.
        on_words: Called with the words of each step that chose any.

    Returns:
        The words, (sentences, max_length).
    """
    nodes = drafts.briefs if briefs is None else briefs
    sentences = nodes.new_full((len(nodes), drafts.max_length), PAD) if given is None else given.clone()
    rows = torch.arange(len(nodes), device=nodes.device)
    for column in sentences.unbind(1):
        logits = drafts.next_logits()
        if given is None:
            words = _choose(logits, nodes, None if draws is None else draws[rows, drafts.length])
        else:
            words = column.index_select(0, rows)
            free = (words == PAD).nonzero()[:, 0]
            words[free] = _choose(logits, nodes[free], None if draws is None else draws[rows[free], drafts.length])
        column.index_copy_(0, rows, words)
        if on_words and drafts.is_free:
            on_words(words)

        going = (words != FULL_STOP).nonzero()[:, 0]
        if not len(going):
            break
        if briefs is None and len(going) == len(rows):
            drafts.extend(None, words)
        elif briefs is None:
            rows, nodes = rows[going], nodes[: len(going)]
            drafts.extend(going, words[going])
        else:
            rows, vocabulary = rows[going], logits.shape[1]
            branches, nodes = (nodes * vocabulary + words)[going].unique(return_inverse=True)
            drafts.extend(branches // vocabulary, branches % vocabulary)
    return sentences


def _choose(logits: Tensor, nodes: Tensor, draws: Tensor | None) -> Tensor:
    """Invert the distribution of each `logits[node]` at its draw, or without draws take its likeliest word."""
    if draws is None:
        return logits.max(1).indices.index_select(0, nodes)
    cumulative = logits.softmax(1).cumsum_(1).index_select(0, nodes)
    return torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:])[:, 0]


def best_of_each_photo(scores: Tensor, photos: Tensor, count: int) -> Tensor:
    """The rows with the `count` highest finite scores of each photo, by photo and then best first."""
    order = scores.argsort(descending=True, stable=True)
    order = order[photos[order].argsort(stable=True)]
    return order[(rank_in_group(photos[order]) < count) & scores[order].isfinite()]


class Beams(NamedTuple):
    """Paragraphs in a beam search, sorted by team. The beams of one team, a group of one photo, compete."""

    teams: Tensor  # photo x num_beam_groups + group: (beams,)
    log_probs: Tensor  # (beams,)
    lengths: Tensor  # (beams,)


def search_sentences(drafts: Drafts, beams: Beams) -> tuple[Tensor, Tensor, Tensor]:
    """Beam search through one more sentence of `beams`, one for each brief.

    A beam that has closed its sentence waits, and still competes.

    Returns:
        The brief (beams,), words (beams, max_length) and paragraph's log-probability (beams,) of each beam.
    """
    options = drafts.rules.options
    step = _best_steps if options.num_beam_groups == 1 else _diverse_steps
    briefs = drafts.briefs
    sentences = briefs.new_full((len(briefs), drafts.max_length), PAD)
    closed = torch.zeros_like(briefs, dtype=torch.bool)
    for position in range(drafts.max_length):
        choices, draft_of_beam = drafts.next_logits().log_softmax(1), (~closed).cumsum(0) - 1
        parents, words, beams = step(beams, (~closed).nonzero()[:, 0], closed.nonzero()[:, 0], choices, options)
        briefs, sentences, closed = briefs[parents], sentences[parents], closed[parents] | (words == FULL_STOP)
        sentences[:, position] = words
        if closed.all():
            break
        drafts.extend(draft_of_beam[parents[~closed]], words[~closed])
    return briefs, sentences, beams.log_probs


def _best_steps(
    beams: Beams, writing: Tensor, waiting: Tensor, choices: Tensor, options: GenerationOptions
) -> tuple[Tensor, Tensor, Beams]:
    """The parents and words of each team's best next beams. `choices` has the log-probabilities of those `writing`."""
    count = options.num_beams // options.num_beam_groups
    gains, words = choices.topk(min(count, choices.shape[1]))
    parents = torch.cat([writing.repeat_interleave(words.shape[1]), waiting])
    gains = functional.pad(gains.flatten(), (0, len(waiting)))
    words = functional.pad(words.flatten(), (0, len(waiting)), value=PAD)
    teams, log_probs, lengths = (
        beams.teams[parents],
        beams.log_probs[parents] + gains,
        beams.lengths[parents] + (words != PAD),
    )
    kept = best_of_each_photo(log_probs / lengths.clamp(min=1) ** options.length_penalty, teams, count)
    return parents[kept], words[kept], Beams(teams[kept], log_probs[kept], lengths[kept])


def _diverse_steps(
    beams: Beams, writing: Tensor, waiting: Tensor, choices: Tensor, options: GenerationOptions
) -> tuple[Tensor, Tensor, Beams]:
    """The groups choose in turn, and each shuns the words that those before it have just chosen."""
    photos, groups = beams.teams // options.num_beam_groups, beams.teams % options.num_beam_groups
    costs, steps = choices.new_zeros(int(photos[-1]) + 1, choices.shape[1]), []
    for group in range(options.num_beam_groups):
        own = groups[writing] == group
        shunned = choices[own] - costs[photos[writing[own]]]
        parents, words, after = _best_steps(beams, writing[own], waiting[groups[waiting] == group], shunned, options)
        chosen = photos[parents], words
        steps.append((parents, words, *after._replace(log_probs=after.log_probs + costs[chosen])))
        costs.index_put_(chosen, (words != PAD).to(costs) * options.diversity_penalty, accumulate=True)
    fields = [torch.cat(field) for field in zip(*steps, strict=True)]
    order = fields[2].argsort(stable=True)
    parents, words, *rest = (field[order] for field in fields)
    return parents, words, Beams(*rest)
