"""The stages that reinforce the policy: with rewards (Eq. 18 and 19), then with learned values (Eq. 20 and 21)."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dhpv.generation_options import GenerationOptions
from dhpv.layers import fixed_weights
from dhpv.manager import Scene
from dhpv.modeling_dhpv import DHPVModel
from dhpv.paragraph_search import ParagraphWriter
from dhpv.token_layout import PAD, sentence_mask, spread, to_grid
from dhpv.train.credit import kinds
from dhpv.train.credit.kinds import Credit, Episode
from dhpv.train.credit.metric import Photos, RewardMetric, SentenceTargets
from dhpv.train.credit.rewards import gains, policy_gradient_loss, sentence_rewards, stop_loss
from dhpv.train.credit.truth import Truth
from dhpv.train.data.examples import Batch, Examples
from dhpv.train.recipe import Half, RewardSettings, ValueSettings
from dhpv.word_rules import WordRules
from dhpv.worker import Briefs

from .stage import Loss, Stage
from .workbench import Workbench

ENTROPY_STRIDE = 8  # the logged entropy is that at every eighth word


class PolicyGradient(Stage):
    """The policy writes, its words get credit, and the half whose turn it is learns from that."""

    objective = "reward"
    settings: RewardSettings | ValueSettings

    def __init__(self, model: DHPVModel, bench: Workbench) -> None:
        super().__init__(model, bench)
        # The policy that explores and learns is the one that decodes, penalties included.
        decoding = GenerationOptions.resolve(
            model.generation_config, num_beams=1, num_sentences=self.settings.sentences
        )
        exploring = replace(
            decoding, do_sample=True, temperature=self.settings.temperature, num_return_sequences=self.settings.samples
        )
        self.decoding = WordRules(model.worker.lexicon(), decoding)
        self.exploring = WordRules(model.worker.lexicon(), exploring)

    @property
    def examples(self) -> Examples:
        return self.bench.train if self.bench.recipe.needs_paragraphs(self.name) else self.bench.train.of_photos()

    @abstractmethod
    def assign(self, kind: str, episode: Episode) -> Credit: ...

    @abstractmethod
    def sentence_rewards(self, episode: Episode) -> Tensor:
        """What each sentence adds to its paragraph's reward, before any baseline: (paragraphs, sentences)."""

    @abstractmethod
    def validation_rewards(self, ids: Tensor, rows: Tensor) -> dict[str, float]: ...

    def validate(self) -> dict[str, Any]:
        ids, rows = self.bench.describe_validation(self.model)
        return self.validation_rewards(ids, rows) | self.bench.score_paragraphs(ids, rows)

    def turn(self, step: int) -> tuple[Half, str]:
        turns = list(self.settings.turns.items())
        return turns[step // self.settings.steps_per_turn % len(turns)]

    def networks(self, step: int | None = None) -> list[nn.Module]:
        half = "both" if step is None else self.turn(step)[0]
        return super().networks() if half == "both" else [getattr(self.model, half)]

    def losses(self, batch: Batch, step: int) -> Iterator[Loss]:
        """The whole batch is written at once, which is fast, and learned from in passes, which bounds the memory."""
        (_, kind), settings = self.turn(step), self.settings
        self.model.eval()
        with fixed_weights():
            episode = self.play(batch, greedy=settings.greedy or kind == "rewrite")
            credit, rewards = self.assign(kind, episode), self.sentence_rewards(episode)
        figures = {
            "reward": rewards.sum(1).mean(),
            "words": self.decoding.count_words(episode.grid.flatten(1)).float().mean(),
        }
        grid, samples = episode.grid, episode.samples
        photo_of_sentence = episode.paragraph_of_sentence // samples
        del episode  # with all that the Worker noted

        for photos in self.passes(batch):
            model, part = self.model.eval(), batch.select(photos)
            paragraphs = slice(photos.start * samples, photos.stop * samples)
            scene = model.see(part.region_features, part.region_mask)
            plan, briefs = model.plan(scene, grid[paragraphs])
            sentences = credit.sentences - (photo_of_sentence < photos.start).sum()
            own = (sentences >= 0) & (sentences < len(briefs.photos))
            log_probs, entropy = self.log_probs(scene, briefs.select(sentences[own]), credit.words[own])

            loss = policy_gradient_loss(log_probs, credit.advantages[own]) / len(part.rows)
            if settings.stop_weight:
                present = sentence_mask(grid[paragraphs])
                stop_logits = spread(plan.stop_logits.float(), present)
                loss = loss + settings.stop_weight * stop_loss(stop_logits, rewards[paragraphs], present)
            if settings.cross_entropy_weight:
                loss = loss + settings.cross_entropy_weight * model.train()(**part.labelled).loss
            yield Loss(len(part.rows), loss, figures | {"entropy": entropy})

    @torch.no_grad()
    def play(self, batch: Batch, greedy: bool) -> Episode:
        model = self.model
        scene = model.see(batch.region_features, batch.region_mask)
        rules = self.decoding if greedy else self.exploring
        grid = to_grid(ParagraphWriter(model.manager, model.worker, scene, rules).write())
        rows = batch.rows.repeat_interleave(len(grid) // len(batch.rows))
        return Episode(model, scene, self.exploring, grid, rows, greedy)

    def log_probs(self, scene: Scene, briefs: Briefs, words: Tensor) -> tuple[Tensor, Tensor]:
        """log π of `words` (briefs, longest), and π's mean entropy there."""
        chosen, entropies = [], []
        for log_probs, distributions in self.model.worker(scene, briefs, words, self.exploring):
            chosen.append(log_probs)
            finite = distributions[::ENTROPY_STRIDE].clamp(min=-50)
            entropies.append(-finite.exp().mul_(finite).sum(1))
        return spread(torch.cat(chosen), words != PAD), torch.cat(entropies).mean()


class Rewards(PolicyGradient):
    name = "rewards"
    settings: RewardSettings

    @cached_property
    def truth(self) -> Truth | None:
        return self.bench.truth(self.bench.train) if "truth" in self.settings.metric else None

    @cached_property
    def metric(self) -> RewardMetric:
        return self._metric(self.bench.train, self.truth)

    @cached_property
    def against_sentences(self) -> tuple[RewardMetric, SentenceTargets]:
        targets = SentenceTargets(self.bench.train.split.references)
        return self._metric(self.bench.train, self.truth, targets), targets

    def _metric(self, examples: Examples, truth: Truth | None, targets: SentenceTargets | None = None) -> RewardMetric:
        bench, settings, split = self.bench, self.settings, examples.split
        texts, rows = (
            (targets.texts, targets.rows) if targets else (split.references, torch.arange(len(split.references)))
        )
        corpus = [references for references in bench.train.split.references if references]
        photos = Photos(split, rows, truth, settings.false_cost)
        return RewardMetric(
            texts, corpus, bench.processor, settings.metric, settings.length_sigma, bench.user_metrics, photos
        )

    def assign(self, kind: str, episode: Episode) -> Credit:
        settings = self.settings
        if self.truth:
            self.truth.begin(episode.grid.flatten(1), episode.rows)
        if kind == "paragraph":
            return kinds.paragraph_credit(episode, self.metric)
        if kind == "sentence":
            return kinds.sentence_credit(episode, self.metric)
        if kind == "rewrite":
            return kinds.rewrite_credit(episode, self.metric, settings.samples)
        metric, targets = (self.metric, None) if settings.word_target == "paragraph" else self.against_sentences
        closest = settings.word_target == "closest"
        return kinds.word_credit(episode, metric, targets, settings.rollouts, settings.rollout_chunk, closest)

    def sentence_rewards(self, episode: Episode) -> Tensor:
        if self.settings.stop_weight:
            return sentence_rewards(episode.grid, self.metric, episode.rows)
        return self.metric(episode.grid.flatten(1), episode.rows)[:, None]  # only the sum is needed

    def validation_rewards(self, ids: Tensor, rows: Tensor) -> dict[str, float]:
        truth = self.bench.truth(self.bench.validation) if self.truth else None
        scores = {"reward": float(self._metric(self.bench.validation, truth)(ids, rows).mean())}
        return scores | ({"grounding": float(np.concatenate(truth.chances(ids, rows)).mean())} if truth else {})


class Values(PolicyGradient):
    name = "values"
    settings: ValueSettings

    def assign(self, kind: str, episode: Episode) -> Credit:
        assign = kinds.sentence_value_credit if kind == "sentence_value" else kinds.word_value_credit
        return assign(episode, self.settings.differences)

    def sentence_rewards(self, episode: Episode) -> Tensor:
        return gains(self.model.require("value_network")(episode.reading)[1], episode.present)

    def validation_rewards(self, ids: Tensor, rows: Tensor) -> dict[str, float]:
        def values(batch: Batch) -> list[float]:
            scene = self.model.see(batch.region_features, batch.region_mask)
            grid = to_grid(ids.to(batch.rows)[[places[row] for row in batch.rows.tolist()]])
            return self.model.require("value_network").paragraph_values(self.model.read(scene, grid)).tolist()

        places = {row: place for place, row in enumerate(rows.tolist())}
        return {"reward": float(np.mean(self.bench.for_each_validation_photo(values, bare=True)))}
