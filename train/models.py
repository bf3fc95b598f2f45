"""The model that a run starts from, and the changes of shape that it goes through."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from dhpv.configuration_dhpv import DHPVConfig
from dhpv.modeling_dhpv import DHPVModel
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.processing.word_looks import word_looks

from .examples import Batch, Examples
from .recipe import ModelSettings

PHOTOS_FOR_STATISTICS = 256


def _processor_fields(processor: DHPVProcessor) -> dict[str, Any]:
    return {
        "vocab_size": len(processor.tokens),
        "punctuation_ids": processor.punctuation_ids,
        "processor_fingerprint": processor.fingerprint,
    }


def _sample_of_photos(examples: Examples) -> Batch:
    photos = examples.one_a_photo
    return examples.batch(photos[:: -(-len(photos) // PHOTOS_FOR_STATISTICS)])


def _teach_looks(model: DHPVModel, processor: DHPVProcessor, known: int, sample: Batch, device: torch.device) -> None:
    """Give the word spotter, if there is one, the looks of the words past the first `known`."""
    if model.spotter and known < len(processor.tokens):
        looks = word_looks(processor.tokens[known:], processor.region_encoder, device)
        model.spotter.fit(looks, sample.region_features, sample.region_mask)


def embed_by_looks(embeddings: Tensor, looks: Tensor) -> None:
    """Start words that look alike near each other, at unit length. Columns past the looks' rank stay random."""
    directions, strengths, _ = torch.linalg.svd(looks, full_matrices=False)
    components = (directions * strengths.sqrt())[:, : embeddings.shape[1]]
    embeddings[:, : components.shape[1]] = functional.normalize(components)
    embeddings.copy_(functional.normalize(embeddings))


@torch.no_grad()
def new_model(settings: ModelSettings, processor: DHPVProcessor, examples: Examples, device: torch.device) -> DHPVModel:
    """Random weights that already know the scale of the features, and how common each word is and how it looks."""
    sample = _sample_of_photos(examples)
    fields = dict(settings) | {"word_spotting": (processor.region_settings or {}).get("pooling") == "head"}
    config = DHPVConfig(region_size=sample.region_features.shape[2], **_processor_fields(processor), **fields)
    model = DHPVModel(config)
    model.standardizer.fit(sample.region_features[sample.region_mask])
    _teach_looks(model, processor, 0, sample, device)
    if model.spotter:
        embed_by_looks(model.worker.embedding.weight, model.spotter.looks)
    counts = torch.ones(config.vocab_size)
    for ids in examples.ids:
        counts.index_add_(0, torch.from_numpy(ids), torch.ones(len(ids)))
    model.worker.output.bias.copy_(counts.log() - counts.log().mean())
    return model


@torch.no_grad()
def rebuilt(model: DHPVModel, **changes: Any) -> DHPVModel:
    """The model under a changed config. Weights are kept; new networks and new words get random ones."""
    config = copy.deepcopy(model.config)
    config.update(changes)
    changed = DHPVModel(config).to(model.device)
    changed.generation_config = model.generation_config
    old, new = model.state_dict(), changed.state_dict()
    for name, weight in new.items():
        if name in old:
            weight[: len(old[name])] = old[name]
        elif name.endswith("embedding.weight"):
            weight.copy_(new["worker.embedding.weight"])
    return changed


@torch.no_grad()
def with_vocabulary(model: DHPVModel, processor: DHPVProcessor, examples: Examples, device: torch.device) -> DHPVModel:
    """The model for a processor that has learned more words, which start out as unlikely as the rarest old one."""
    grown = rebuilt(model, **_processor_fields(processor))
    grown.worker.output.bias[model.config.vocab_size :] = model.worker.output.bias.min()
    _teach_looks(grown, processor, model.config.vocab_size, _sample_of_photos(examples), device)
    return grown
