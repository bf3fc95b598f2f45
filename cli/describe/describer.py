"""A checkpoint, ready to write paragraphs and to say how it came to them."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch

import dhpv
from dhpv.cli.devices import usable_device
from dhpv.ensemble import check_members
from dhpv.processing.regions import Regions
from dhpv.processing.regions_networks import load_pretrained, quiet_transformers, read_config
from dhpv.processing.text_vocabulary import UNKNOWN_ID, sentence_spans

from .paragraph import Paragraph, Sentence, completing_tokens, own_attention


@dataclass(frozen=True)
class Describer:
    model: "dhpv.DHPVModel"
    processor: "dhpv.DHPVProcessor"
    ensemble: Sequence["dhpv.DHPVModel"] = ()

    @classmethod
    def from_arguments(cls, arguments: argparse.Namespace) -> Self:
        """Load what the flags of `add_model_arguments` name."""
        name, device = dhpv.checkpoint_path(arguments.model or "starter"), usable_device(arguments.device)
        model = _load(name, arguments.revision).to(device)
        others = [_load(dhpv.checkpoint_path(other), None).to(device) for other in arguments.ensemble or ()]
        check_members(model, others)
        processor = dhpv.DHPVProcessor.from_pretrained(name, revision=arguments.revision, trust_remote_code=False)
        torch.manual_seed(arguments.seed)
        return cls(model, processor, others)

    def describe(
        self, batch: Sequence[Regions], opening: str | None = None, explain: bool = False, **options: Any
    ) -> list[Paragraph]:
        """A paragraph for each image. Only with `explain`, which costs a second pass, does it have its sentences."""
        inputs = self.processor(images=batch, text=[opening] * len(batch) if opening else None)
        if opening and UNKNOWN_ID in (ids := inputs["input_ids"][0]):
            raise ValueError(f"the opening has words that the model does not know: {self.processor.decode(ids)}")
        with quiet_transformers():  # a pretrained Worker loads its base here
            output: Any = self.model.generate(
                **inputs.to(self.model.device), **options, ensemble=self.ensemble, return_dict_in_generate=explain
            )
        if not explain:
            return [Paragraph(text) for text in self.processor.batch_decode(output)]
        return [self._explained(output, row, regions.region_boxes.tolist()) for row, regions in enumerate(batch)]

    def _explained(self, output: Any, row: int, boxes: list[list[float]]) -> Paragraph:
        ids, values, confidences = output.sequences[row].tolist(), output.word_values, output.confidences
        # A Worker that attends does the looking, and leaves the Manager's attention nearly the same for all sentences.
        looked = output.get("worker_attentions", output.region_attentions)[row, :, : len(boxes)]
        looked = own_attention(looked[output.sentence_mask[row]].float().cpu().numpy())
        sentences = []
        for index, span in enumerate(sentence_spans(ids)):
            prefixes = self.processor.batch_decode([ids[span.start : token + 1] for token in span])
            words = [span[token] for token in completing_tokens(prefixes)]
            sentences.append(
                Sentence(
                    text=prefixes[-1],
                    attention=looked[index].tolist(),
                    values=None if values is None else values[row, words].tolist(),
                    confidence=None if confidences is None else float(confidences[row, index]),
                )
            )
        return Paragraph(self.processor.decode(ids), sentences, boxes)


def _load(name: str, revision: str | None) -> "dhpv.DHPVModel":
    kind = read_config(name, revision).get("model_type")
    if kind != dhpv.DHPVConfig.model_type:
        raise ValueError(f"{name}: not a DHPV checkpoint, but one of the type {kind!r}")
    return load_pretrained(dhpv.DHPVModel, name, revision)
