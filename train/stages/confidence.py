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
from dhpv.train.data.examples import Batch, Examples
from dhpv.train.recipe import ValueNetworkSettings
from dhpv.value_networks import Reading
from dhpv.word_rules import WordRules

from .stage import SupervisedStage

PHOTOS_PER_FILE = 48


class Lesson(NamedTuple):
    """The paragraph that the model writes about one photo, and what the judge makes of it."""

    ids: Tensor  # (tokens,)
    mean_features: Tensor  # (region_size,)
    cues: Tensor  # (tokens, size), float16
    chances: Tensor  # (sentences,)


class Confidence(SupervisedStage):
    """The policy is fixed here, so each photo is described and judged once, and then serves every epoch."""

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
        self.held_out = list(self._lessons(self.bench.validation.of_photos(), scratch).values())

    def loss(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        by_word, by_sentence, chances, grid = self._logits([self.lessons[row] for row in batch.rows.tolist()])
        errors = functional.binary_cross_entropy_with_logits
        word_loss = errors(by_word[grid != PAD], chances[..., None].expand_as(grid)[grid != PAD])
        sentence_loss = errors(by_sentence[sentence_mask(grid)], chances[sentence_mask(grid)])
        return word_loss + sentence_loss, {"word_loss": word_loss, "sentence_loss": sentence_loss}

    def validate(self) -> dict[str, Any]:
        _, logits, chances, grid = self._logits(self.held_out)
        logits, chances = logits[sentence_mask(grid)], chances[sentence_mask(grid)]
        loss = functional.binary_cross_entropy_with_logits(logits, chances)
        return {"loss": float(loss), "gap_to_judge": float((logits.sigmoid() - chances).abs().mean())}

    def _logits(self, lessons: list[Lesson]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The logits by word and by sentence, the judge's chances in the latter's shape, and the grid."""
        ids, means, cues, chances = (list(field) for field in zip(*lessons, strict=True))
        device = self.model.device
        grid = to_grid(pad_sequence(ids, True, PAD)).to(device)
        reading = Reading(grid, torch.stack(means).to(device), torch.cat(cues).to(device))
        targets = spread(torch.cat(chances).to(device), sentence_mask(grid))
        by_word, by_sentence = self.model.require("value_network").outputs(reading)
        return by_word, by_sentence, targets, grid

    def _lessons(self, examples: Examples, scratch: Path) -> dict[int, Lesson]:
        """By row. They are kept in files, so that an interrupted run does not write and judge them again."""
        processes, name = self.bench.processes, examples.split.name
        parts = np.split(examples.with_photo, range(PHOTOS_PER_FILE, len(examples.with_photo), PHOTOS_PER_FILE))
        files = [(scratch / f"{name}-{index}.safetensors", part) for index, part in enumerate(parts)]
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
        rules = WordRules(model.worker.lexicon(), GenerationOptions.resolve(model.generation_config))
        ids = ParagraphWriter(model.manager, model.worker, scene, rules).write()
        _, means, cues = model.read(scene, to_grid(ids))
        assert cues is not None
        by_photo = cues.half().split((ids != PAD).sum(1).tolist())
        chances = map(torch.from_numpy, self.bench.truth(examples).chances(ids, batch.rows))
        return {
            f"{row}/{field}": tensor.to("cpu", copy=True)
            for row, line, mean, own, chance in zip(batch.rows.tolist(), ids, means, by_photo, chances, strict=True)
            for field, tensor in Lesson(line[line != PAD], mean.float(), own, chance.float())._asdict().items()
        }
