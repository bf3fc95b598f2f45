"""A checkpoint, ready to write paragraphs and to say how it came to them."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from transformers import BatchFeature
from transformers.utils import to_py_obj

import dhpv
from dhpv.processing.regions import Regions, pad_regions
from dhpv.processing.regions_networks import load_pretrained, read_config
from dhpv.processing.text_vocabulary import FULL_STOP_ID, PAD_ID, UNKNOWN_ID

from .picture import Paragraph, Sentence


@dataclass(frozen=True)
class Describer:
    model: "dhpv.DHPVModel"
    processor: "dhpv.DHPVProcessor"

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        """Load what the flags of `add_model_arguments` name."""
        name, device = dhpv.checkpoint_path(arguments.model or "starter"), _device(arguments.device)
        saved = read_config(name, arguments.revision)
        if saved.get("model_type") != dhpv.DHPVConfig.model_type:
            raise ValueError(f"{name}: not a DHPV checkpoint, but one of the type {saved.get('model_type')!r}")
        model = load_pretrained(dhpv.DHPVModel, name, arguments.revision).to(device)
        processor = dhpv.DHPVProcessor.from_pretrained(name, revision=arguments.revision, trust_remote_code=False)
        torch.manual_seed(arguments.seed)
        return cls(model, processor)

    @torch.no_grad()
    def describe(
        self, batch: Sequence[Regions], opening: str | None = None, explain: bool = False, **options: Any
    ) -> list[Paragraph]:
        """A paragraph for each image. With `explain`, it has its sentences' attention and its words' values."""
        fingerprint = {"processor_fingerprint": torch.full((len(batch),), self.processor.fingerprint)}
        inputs = BatchFeature(pad_regions(batch) | fingerprint).to(self.model.device)
        if opening:
            options["input_ids"] = self._opening_ids(opening).expand(len(batch), -1)
        output: Any = self.model.generate(**inputs, **options, return_dict_in_generate=explain)
        if not explain:
            return [Paragraph(text) for text in self.processor.batch_decode(output)]

        texts = self.processor.batch_decode(output.sequences)
        # A Worker that attends does the looking, and leaves the Manager's attention nearly the same for all sentences.
        looked = output.get("worker_attentions", output.region_attentions)
        values = [None] * len(batch)
        if self.model.value_network is not None:
            values = to_py_obj(self.model.estimate_values(**inputs, input_ids=output.sequences).word_values)
        paragraphs = []
        for row, (_, boxes) in enumerate(batch):
            attentions = looked[row, :, : len(boxes)].tolist()
            sentences = self._sentences(output.sequences[row].tolist(), values[row], attentions)
            paragraphs.append(Paragraph(texts[row], sentences, boxes.tolist()))
        return paragraphs

    def _opening_ids(self, opening: str) -> Tensor:
        ids = self.processor(text=opening)["input_ids"]
        if UNKNOWN_ID in ids:
            raise ValueError(f"--opening has words that the model does not know: {self.processor.decode(ids[0])}")
        return ids.to(self.model.device)

    def _sentences(self, ids: list[int], values: list[float] | None, attentions: list[list[float]]) -> list[Sentence]:
        ids = [index for index in ids if index != PAD_ID]
        ends = [end for end, index in enumerate(ids, 1) if index == FULL_STOP_ID or end == len(ids)]
        sentences = []
        for start, end, attention in zip([0, *ends], ends, attentions, strict=False):
            words = self.processor.decode(ids[start:end]).split()
            if values is None:
                sentences.append(Sentence(words, attention))
                continue
            # Marks join the word beside them, so a word's first token is the one that lengthens the text by a word.
            lengths = [len(self.processor.decode(ids[start : stop + 1]).split()) for stop in range(start, end)]
            firsts = [start + sum(length <= word for length in lengths) for word in range(len(words))]
            sentences.append(Sentence(words, attention, [values[first] for first in firsts]))
        return sentences


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"the device {name!r} cannot be used: {str(error).splitlines()[0]}") from error
