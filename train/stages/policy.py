"""The stages that reinforce the policy: with rewards (Eq. 18 and 19), then with learned values (Eq. 20 and 21)."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn

from dhpv.generation_options import GenerationOptions
from dhpv.layers import fixed_weights
from dhpv.manager import masked_mean
from dhpv.modeling_dhpv import DHPVModel
from dhpv.paragraph_search import ParagraphWriter
from dhpv.token_layout import PAD, spread, to_grid
from dhpv.train.credit import kinds
from dhpv.train.credit.kinds import Credit, Episode
from dhpv.train.credit.metric import RewardMetric, SentenceTargets
from dhpv.train.credit.rewards import policy_gradient_loss
from dhpv.train.data.examples import Batch
from dhpv.train.recipe import Half, RewardSettings, ValueSettings
from dhpv.word_rules import WordRules

from .stage import Stage, Workbench

ENTROPY_STRIDE = 8  # the logged entropy is that at every eighth word


class PolicyGradient(Stage):
    """The policy writes, its words get credit, and the half whose turn it is learns from that."""

    settings: RewardSettings | ValueSettings

    def __init__(self, model: DHPVModel, bench: Workbench) -> None:
        super().__init__(model, bench)
        # The policy that explores and learns is the one that decodes, penalties included.
        decoding = GenerationOptions.resolve(model.generation_config, num_beams=1)
        exploring = replace(
            decoding, do_sample=True, temperature=self.settings.temperature, num_return_sequences=self.settings.samples
        )
        self.decoding = WordRules(model.config, decoding, model.device)
        self.exploring = WordRules(model.config, exploring, model.device)

    @abstractmethod
    def assign(self, kind: str, episode: Episode) -> Credit: ...

    @abstractmethod
    def raw_reward(self, episode: Episode) -> Tensor:
        """What each paragraph earns, before any baseline."""

    def turn(self, step: int) -> tuple[Half, str]:
        turns = list(self.settings.turns.items())
        return turns[step // self.settings.steps_per_turn % len(turns)]

    def networks(self, step: int | None = None) -> list[nn.Module]:
        half = "both" if step is None else self.turn(step)[0]
        return super().networks() if half == "both" else [getattr(self.model, half)]

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        model, (_, kind) = self.model.eval(), self.turn(step)
        episode = self.play(batch, greedy=self.settings.greedy or kind == "rewrite")
        with fixed_weights():
            sentences, words, advantages = self.assign(kind, episode)
            figures = {"reward": self.raw_reward(episode).mean()}
        log_probs, figures["entropy"] = self.log_probs(episode, sentences, words)
        figures["words"] = self.decoding.count_words(episode.grid.flatten(1)).float().mean()

        loss = policy_gradient_loss(log_probs, advantages) / len(batch.rows)
        if self.settings.cross_entropy_weight:
            loss = loss + self.settings.cross_entropy_weight * model.train()(**batch.labelled).loss
        return loss, figures

    def play(self, batch: Batch, greedy: bool) -> Episode:
        model = self.model
        features, mask = model.standardize(batch.region_features, batch.region_mask)
        regions = model.manager.see(features, mask)
        rules = self.decoding if greedy else self.exploring
        writer = ParagraphWriter(model.manager, model.worker, regions, rules)
        grid = to_grid(writer.write())
        _, briefs = model.plan(regions, grid)
        photos = torch.arange(len(mask), device=mask.device).repeat_interleave(len(grid) // len(mask))
        return Episode(
            model,
            regions,
            writer.tables,
            self.exploring,
            grid,
            briefs,
            batch.rows[photos],
            masked_mean(features, mask)[photos],
            greedy,
        )

    def log_probs(self, episode: Episode, sentences: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """log π of `words` (rows, longest) written in place of `sentences` (rows,), and π's mean entropy there."""
        briefs = episode.briefs.select(sentences)
        chosen, entropies = [], []
        for log_probs, distributions in self.model.worker(episode.regions, briefs, words, self.exploring):
            chosen.append(log_probs)
            finite = distributions[::ENTROPY_STRIDE].clamp(min=-50)
            entropies.append(-finite.exp().mul_(finite).sum(1))
        return spread(torch.cat(chosen), words != PAD), torch.cat(entropies).mean()


class Rewards(PolicyGradient):
    name = "rewards"
    settings: RewardSettings

    @cached_property
    def metric(self) -> RewardMetric:
        return self._metric_against(self.bench.train.split.references)

    @cached_property
    def against_sentences(self) -> tuple[RewardMetric, SentenceTargets]:
        targets = SentenceTargets(self.bench.train.split.references)
        return self._metric_against(targets.texts), targets

    def _metric_against(self, references: list[list[str]]) -> RewardMetric:
        corpus, settings = self.bench.train.split.references, self.settings
        return RewardMetric(references, corpus, self.bench.processor, settings.metric, settings.length_sigma)

    def assign(self, kind: str, episode: Episode) -> Credit:
        settings = self.settings
        if kind == "paragraph":
            return kinds.paragraph_credit(episode, self.metric)
        if kind == "sentence":
            return kinds.sentence_credit(episode, self.metric)
        if kind == "rewrite":
            return kinds.rewrite_credit(episode, self.metric, settings.samples)
        metric, targets = self.against_sentences if settings.word_target == "sentence" else (self.metric, None)
        return kinds.word_credit(episode, metric, targets, settings.rollouts, settings.rollout_chunk)

    def raw_reward(self, episode: Episode) -> Tensor:
        return self.metric(episode.grid.flatten(1), episode.rows)


class Values(PolicyGradient):
    name = "values"
    settings: ValueSettings

    def assign(self, kind: str, episode: Episode) -> Credit:
        assign = kinds.sentence_value_credit if kind == "sentence_value" else kinds.word_value_credit
        return assign(episode, self.settings.differences)

    def raw_reward(self, episode: Episode) -> Tensor:
        return self.model.require("value_network").paragraph_values(episode.mean_features, episode.grid)
