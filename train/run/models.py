"""The model that a run starts from, and the changes of shape that it goes through."""

import copy
from typing import Any

import torch

from dhpv.configuration_dhpv import DHPVConfig
from dhpv.modeling_dhpv import DHPVModel
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.train.data.examples import Examples
from dhpv.train.recipe import ModelSettings

PHOTOS_FOR_STATISTICS = 256


def _processor_fields(processor: DHPVProcessor) -> dict[str, Any]:
    return {
        "vocab_size": len(processor.tokens),
        "punctuation_ids": processor.punctuation_ids,
        "processor_fingerprint": processor.fingerprint,
    }


@torch.no_grad()
def new_model(settings: ModelSettings, processor: DHPVProcessor, examples: Examples) -> DHPVModel:
    """Random weights that already know the scale of the features and how common each word is."""
    photos = examples.one_a_photo
    sample = examples.batch(photos[:: -(-len(photos) // PHOTOS_FOR_STATISTICS)])
    config = DHPVConfig(region_size=sample.region_features.shape[2], **_processor_fields(processor), **dict(settings))
    model = DHPVModel(config)
    model.standardizer.fit(sample.region_features[sample.region_mask])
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
def with_vocabulary(model: DHPVModel, processor: DHPVProcessor) -> DHPVModel:
    """The model for a processor that has learned more words, which start out as unlikely as the rarest old one."""
    grown = rebuilt(model, **_processor_fields(processor))
    grown.worker.output.bias[model.config.vocab_size :] = model.worker.output.bias.min()
    return grown
