"""Ways to credit the policy's words for a reward. Each is one setting of a stage's `turns`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dhpv.layers import fixed_weights
from dhpv.manager import Scene
from dhpv.modeling_dhpv import DHPVModel
from dhpv.sentence_search import Drafts, write_sentences
from dhpv.token_layout import FULL_STOP, PAD, align_left, keep, sentence_mask, text_after
from dhpv.value_networks import Reading
from dhpv.word_rules import WordRules
from dhpv.worker import Briefs

from .metric import RewardMetric, SentenceTargets
from .rewards import above_the_others, gains, rewards_to_go, sentence_rewards, word_rewards
from .rollouts import prefix_values


@dataclass(frozen=True)
class Episode:
    """Paragraphs that the policy wrote for a batch of photos, the same number for each."""

    model: DHPVModel
    scene: Scene
    rules: WordRules  # of the policy that explores
    grid: Tensor  # (paragraphs, sentences, words)
    rows: Tensor  # of the training split: (paragraphs,)
    greedy: bool

    @property
    def samples(self) -> int:
        return len(self.grid) // len(self.scene.mask)

    @property
    def present(self) -> Tensor:
        return sentence_mask(self.grid)

    @property
    def words(self) -> Tensor:
        return self.grid[self.present]

    @property
    def paragraph_of_sentence(self) -> Tensor:
        return self.present.nonzero()[:, 0]

    @cached_property
    def briefs(self) -> Briefs:
        """Of each sentence."""
        with fixed_weights():
            return self.model.plan(self.scene, self.grid)[1]

    @cached_property
    def reading(self) -> Reading:
        return self.model.read(self.scene, self.grid)

    def drafts(self, sentences: Tensor) -> Drafts:
        return Drafts(self.model.worker, self.scene, self.briefs.select(sentences), self.rules)

    @torch.no_grad()
    def next_sentences(self) -> Tensor:
        """The sentence that greedy decoding would add to each paragraph: (paragraphs, words)."""
        counts = self.present.sum(1)
        grid = functional.pad(self.grid, (0, 0, 0, 1), value=PAD)
        grid[torch.arange(len(grid), device=grid.device), counts, 0] = FULL_STOP  # any sentence makes a brief
        _, briefs = self.model.plan(self.scene, grid)
        briefs = briefs.select((counts + 1).cumsum(0) - 1)
        return align_left(write_sentences(Drafts(self.model.worker, self.scene, briefs, self.rules)))

    def credit(self, advantages: Tensor) -> "Credit":
        """Credit the episode's own words with `advantages`, (sentences, 1) or (sentences, words)."""
        sentences = torch.arange(len(advantages), device=advantages.device)
        return Credit(sentences, self.words, advantages / self.samples)


class Credit(NamedTuple):
    sentences: Tensor  # which sentence of the episode each row stands for: (rows,), sorted
    words: Tensor  # (rows, words)
    advantages: Tensor  # (rows, 1) or (rows, words)


def paragraph_credit(episode: Episode, metric: RewardMetric) -> Credit:
    """The sparse baseline: self-critical training, in which every word gets its whole paragraph's reward."""
    advantages = above_the_others(metric(episode.grid.flatten(1), episode.rows), episode.samples)
    return episode.credit(advantages[episode.paragraph_of_sentence, None])


def sentence_credit(episode: Episode, metric: RewardMetric) -> Credit:
    """Eq. 11."""
    return _credit_sentences(episode, sentence_rewards(episode.grid, metric, episode.rows))


def _credit_sentences(episode: Episode, rewards: Tensor) -> Credit:
    """The paper credits a greedy sentence with its own reward. A sampled one answers for what follows it too."""
    if not episode.greedy:
        rewards = above_the_others(rewards_to_go(rewards), episode.samples)
    return episode.credit(rewards[episode.present][:, None])


def word_credit(
    episode: Episode,
    metric: RewardMetric,
    targets: SentenceTargets | None,
    rollouts: int,
    chunk: int,
    closest: bool = False,
) -> Credit:
    """Eq. 12-14: against a sentence of `targets`, in the same place or the `closest`, or else within the paragraph."""
    if targets is None:
        score = _InPlaceScore(episode, metric)
    else:
        paragraphs, positions = episode.present.nonzero(as_tuple=True)
        rows = episode.rows[paragraphs]
        own_targets = targets.closest(rows, episode.words, metric) if closest else targets.index(rows, positions)

        def score(words: Tensor, sentences: Tensor) -> Tensor:  # type: ignore[misc]
            return metric(words, own_targets[sentences])

    values = prefix_values(episode.drafts, episode.words, score, rollouts, chunk)
    return episode.credit(word_rewards(values, episode.words != PAD))


def rewrite_credit(episode: Episode, metric: RewardMetric, samples: int) -> Credit:
    """Sample each sentence afresh, and credit each rewrite with what it does to its paragraph's score.

    These are Eq. 12's rollouts from the empty prefix, learned from directly: one reward for each sentence sampled,
    where the sparse baseline has one for each paragraph.
    """
    drafts = episode.drafts(torch.arange(len(episode.words), device=episode.grid.device))
    sentences = drafts.briefs.repeat_interleave(samples)
    words = align_left(write_sentences(drafts, sentences, drafts.random_draws(len(sentences))))

    # Equal rewrites need one pass between them.
    distinct, places = torch.cat([sentences[:, None], words], dim=1).unique(dim=0, return_inverse=True)
    sentences, words = distinct[:, 0], distinct[:, 1:]
    rewards = _InPlaceScore(episode, metric)(words, sentences)
    advantages = above_the_others(rewards[places], samples) / (samples * episode.samples)
    return Credit(sentences, words, torch.zeros_like(rewards).index_add_(0, places, advantages)[:, None])


class _InPlaceScore:
    """f of a paragraph with one of its sentences replaced, at the paragraph's own length.

    A longer sentence pushes words off the end, and a shorter one makes room for the sentence that would have come
    next, as they would in decoding. Without that, length alone would earn a reward. The judge, which
    pays sentence by sentence, gets the paragraph up to the new one, uncut.
    """

    def __init__(self, episode: Episode, metric: RewardMetric) -> None:
        paragraphs = episode.paragraph_of_sentence
        self.metric, self.starts_word, self.rows = metric, episode.rules.lexicon.starts_word, episode.rows[paragraphs]
        self.lengths = episode.rules.count_words(episode.grid.flatten(1))[paragraphs]
        self.before = episode.briefs.before
        self.after = torch.cat([text_after(episode.grid), episode.next_sentences()[paragraphs]], dim=1)

    def __call__(self, words: Tensor, sentences: Tensor) -> Tensor:
        so_far = torch.cat([self.before[sentences], words], dim=1)
        ids = torch.cat([so_far, self.after[sentences]], dim=1)
        fits = self.starts_word[ids].cumsum(1) <= self.lengths[sentences, None]
        return self.metric(keep(ids, fits), self.rows[sentences], so_far)


def sentence_value_credit(episode: Episode, differences: bool) -> Credit:
    """Eq. 21."""
    _, values = episode.model.require("value_network")(episode.reading)
    if differences:
        return _credit_sentences(episode, gains(values, episode.present))
    return episode.credit(above_the_others(values, episode.samples)[episode.present][:, None])


def word_value_credit(episode: Episode, differences: bool) -> Credit:
    """Eq. 20."""
    values = episode.model.require("value_network")(episode.reading)[0][episode.present]
    return episode.credit(gains(values, episode.words != PAD) if differences else values)
