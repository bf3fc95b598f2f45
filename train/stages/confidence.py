"""The value networks learn the judge (Eq. 7-10, with the judge as Sim), so that writing needs no second model."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from dhpv.generation_options import GenerationOptions
from dhpv.paragraph_search import ParagraphWriter
from dhpv.processing.sources.atomic import write_atomically
from dhpv.token_layout import PAD, sentence_mask, spread, to_grid
from dhpv.train.credit.rewards import best_stop_head
from dhpv.train.data.examples import Batch, Examples
from dhpv.train.recipe import ValueNetworkSettings
from dhpv.value_networks import Reading
from dhpv.word_rules import WordRules

from .stage import SupervisedStage

PHOTOS_PER_FILE = 48
# `min_confidence` drops about this share of false sentences, so going on risks less than the rewards say.
CAUGHT_SHARE = 0.5


class Lesson(NamedTuple):
    """The paragraph that the model writes about one photo, and what the judge makes of it."""

    ids: Tensor  # (tokens,)
    mean_features: Tensor  # (region_size,)
    cues: Tensor  # (tokens, size), float16
    chances: Tensor  # (sentences,)
    rewards: Tensor  # (sentences,)


def _parts(examples: Examples) -> list[np.ndarray]:
    return np.split(examples.with_photo, range(PHOTOS_PER_FILE, len(examples.with_photo), PHOTOS_PER_FILE))


class Confidence(SupervisedStage):
    """The policy is fixed here, so each photo is described and judged once, and then serves every epoch.

    These paragraphs may run on past their end, which also shows the stop head where sentences stop paying.
    """

    name = "value_networks"
    objective = "loss"
    trains_policy = False
    settings: ValueNetworkSettings

    @property
    def examples(self) -> Examples:
        return self.bench.train.of_photos(self.settings.photos)

    def networks(self, step: int | None = None) -> list[nn.Module]:
        return [self.model.require("value_network")]

    def prepare(self, scratch: Path) -> None:
        self.lessons = self._lessons(self.examples, scratch)
        self.held_out = self._lessons(self.bench.validation.of_photos(), scratch)
        if (self.settings.sentences or 0) > 1:
            self._fit_stop_head()

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        word_loss, sentence_loss = self._losses([self.lessons[row] for row in batch.rows.tolist()])
        return word_loss + sentence_loss, {"word_loss": word_loss, "sentence_loss": sentence_loss}

    def validate(self) -> dict[str, Any]:
        return {"loss": float(self._losses(list(self.held_out.values()))[1])}

    def _losses(self, lessons: list[Lesson]) -> tuple[Tensor, Tensor]:
        """Of the word values and of the sentence values."""
        device, errors = self.model.device, functional.binary_cross_entropy_with_logits
        ids, means, cues, chances, _ = map(list, zip(*lessons, strict=True))
        grid = to_grid(pad_sequence(ids, True, PAD)).to(device)
        present, is_word = sentence_mask(grid), grid != PAD
        targets = spread(torch.cat(chances).to(device), present)
        reading = Reading(grid, torch.stack(means).to(device), torch.cat([own.float() for own in cues]).to(device))
        by_word, by_sentence = self.model.require("value_network").outputs(reading)
        word_loss = errors(by_word[is_word], targets[..., None].expand_as(grid)[is_word])
        return word_loss, errors(by_sentence[present], targets[present])

    @torch.no_grad()
    def _fit_stop_head(self) -> None:
        """To its optimum: the Manager's states for late sentences differ too little for small steps to find it."""
        model, examples, states, stakes = self.model.eval(), self.examples, [], []
        saved = CAUGHT_SHARE * self.bench.recipe.rewards.false_cost * bool(self.settings.min_confidence)
        for part in _parts(examples):
            batch = examples.batch(part).to(model.device)
            lessons = [self.lessons[row] for row in batch.rows.tolist()]
            grid = to_grid(pad_sequence([lesson.ids for lesson in lessons], True, PAD)).to(model.device)
            hidden = model.plan(model.see(batch.region_features, batch.region_mask), grid)[0].hidden
            states.append(hidden.view(len(lessons), self.settings.sentences or 0, -1).cpu())
            stakes += [lesson.rewards + saved * (1 - lesson.chances) for lesson in lessons]
        weight, bias = best_stop_head(torch.cat(states), torch.stack(stakes))
        model.manager.stop.weight.copy_(weight)
        model.manager.stop.bias.copy_(bias)

    def _lessons(self, examples: Examples, scratch: Path) -> dict[int, Lesson]:
        """By row. They are kept in files, so that an interrupted run does not write and judge them again."""
        processes, name = self.bench.processes, examples.split.name
        files = [(scratch / f"{name}-{index}.safetensors", part) for index, part in enumerate(_parts(examples))]
        own, hidden = files[processes.rank :: processes.count], None if processes.is_main else True
        for path, part in tqdm(own, f"Judging paragraphs about {name} photos", unit="batch", disable=hidden):
            if not path.exists():
                write_atomically(path, safetensors.torch.save(self._teach(examples, part)))
        processes.wait()
        tensors = {key: value for path, _ in files for key, value in safetensors.torch.load(path.read_bytes()).items()}
        rows = examples.rows[examples.with_photo].tolist()
        return {row: Lesson(*(tensors[f"{row}/{field}"] for field in Lesson._fields)) for row in rows}

    @torch.no_grad()
    def _teach(self, examples: Examples, part: np.ndarray) -> dict[str, Tensor]:
        model, batch = self.model.eval(), examples.batch(part).to(self.model.device)
        scene = model.see(batch.region_features, batch.region_mask)
        rules = WordRules(
            model.worker.lexicon(),
            GenerationOptions.resolve(model.generation_config, num_sentences=self.settings.sentences),
        )
        ids = ParagraphWriter(model.manager, model.worker, scene, rules).write()
        _, means, cues = model.read(scene, to_grid(ids))
        assert cues is not None
        by_photo = cues.half().split((ids != PAD).sum(1).tolist())
        truth = self.bench.truth(examples)
        chances, rewards = (
            truth.chances(ids, batch.rows),
            truth.rewards(ids, batch.rows, self.bench.recipe.rewards.false_cost),
        )
        lessons = (
            Lesson(line[line != PAD], mean.float(), own, *(torch.from_numpy(field).float() for field in judged))
            for line, mean, own, *judged in zip(ids, means, by_photo, chances, rewards, strict=True)
        )
        return {
            f"{row}/{field}": tensor.to("cpu", copy=True)
            for row, lesson in zip(batch.rows.tolist(), lessons, strict=True)
            for field, tensor in lesson._asdict().items()
        }
