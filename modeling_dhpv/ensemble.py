"""Several models that write one paragraph together."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .manager import ManagerState, Plan, Scene
from .worker import Briefs, Decoder, Prefixes


class States(tuple[ManagerState, ...]):
    def select(self, rows: Tensor) -> "States":
        return States(state.select(rows) for state in self)

    def where(self, keep: Tensor, other: "States") -> "States":
        return States(own.where(keep, theirs) for own, theirs in zip(self, other, strict=True))


class Decoders(tuple[Decoder, ...]):
    def step(self, words: Tensor, briefs: Tensor, prefixes: Prefixes) -> Tensor:
        log_probs = torch.stack([decoder.step(words, briefs, prefixes).log_softmax(1) for decoder in self])
        return log_probs.logsumexp(0) - math.log(len(self))

    def select(self, rows: Tensor) -> None:
        for decoder in self:
            decoder.select(rows)


class Ensemble:
    """Stands in for both the Manager and the Worker in a search, with the mean of its models' probabilities.

    Each model sets topics for its own Worker. The search carries them side by side, as it does the encoded sentences.
    """

    def __init__(self, models: Sequence[Any], scenes: Sequence[Scene]) -> None:
        self.members = [(model.manager, model.worker, scene) for model, scene in zip(models, scenes, strict=True)]
        self.topic_sizes = [model.config.hidden_size for model in models]
        self.sentence_sizes = [model.config.embedding_size for model in models]
        self.topic_size = sum(self.topic_sizes)

    def initial_state(self, rows: int) -> States:
        return States(manager.initial_state(rows) for manager, _, _ in self.members)

    def step(self, _: Scene, photos: Tensor, previous: Tensor, states: States) -> tuple[Plan, States]:
        inputs = zip(self.members, previous.split(self.sentence_sizes, 1), states, strict=True)
        steps = [manager.step(scene, photos, own, state) for (manager, _, scene), own, state in inputs]
        topics = torch.cat([plan.topics for plan, _ in steps], dim=1)
        stopping = torch.stack([plan.stop_logits.sigmoid() for plan, _ in steps]).mean(0)
        return steps[0][0]._replace(topics=topics, stop_logits=stopping.logit()), States(state for _, state in steps)

    def encode_sentences(self, words: Tensor) -> Tensor:
        return torch.cat([worker.encode_sentences(words) for _, worker, _ in self.members], dim=1)

    def begin(self, _: Scene, briefs: Briefs) -> Decoders:
        shares = briefs.topics.split(self.topic_sizes, 1), briefs.outlines.split(self.topic_sizes, 2)
        return Decoders(
            worker.begin(scene, briefs._replace(topics=topics, outlines=outlines))
            for (_, worker, scene), topics, outlines in zip(self.members, *shares, strict=True)
        )


def check_members(first: Any, others: Sequence[Any]) -> None:
    for number, other in enumerate(others, 1):
        if getattr(getattr(other, "config", None), "model_type", None) != first.config.model_type:
            raise ValueError(f"ensemble takes a list of DHPV models, and its item {number} is not one")
        fields = ("vocab_size", "region_size", "processor_fingerprint")
        if any(getattr(other.config, field) != getattr(first.config, field) for field in fields):
            raise ValueError(
                f"{other.name_or_path or f'model {number}'} of the ensemble has another vocabulary or other region "
                "features: train every model on the same data, or from the same checkpoint without new words"
            )
