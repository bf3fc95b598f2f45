"""The model that a run starts from, and the changes of shape that it goes through."""

import copy
from typing import Any

import torch

from dhpv.base_decoder import projection_shapes
from dhpv.configuration_dhpv import DHPVConfig
from dhpv.modeling_dhpv import DHPVModel
from dhpv.processing.processing_dhpv import DHPVProcessor
from dhpv.processing.regions_tokens import read_token_config
from dhpv.processing.text_subwords import SubwordVocabulary
from dhpv.scoring.chat import Chat
from dhpv.train.data.examples import Examples
from dhpv.train.recipe import ModelSettings
from dhpv.worker_lstm import LSTMWorker

PHOTOS_FOR_STATISTICS = 256


def _processor_fields(processor: DHPVProcessor) -> dict[str, Any]:
    return {
        "vocab_size": len(processor.tokens),
        "punctuation_ids": [] if processor.subwords else processor.punctuation_ids,
        "processor_fingerprint": processor.fingerprint,
    }


@torch.no_grad()
def new_model(settings: ModelSettings, processor: DHPVProcessor, examples: Examples) -> DHPVModel:
    """Random weights that already know the scale of the features and, in an LSTM, how common each word is."""
    photos = examples.one_a_photo
    sample = examples.batch(photos[:: -(-len(photos) // PHOTOS_FOR_STATISTICS)])
    model = untrained_model(settings, processor, sample.region_features.shape[2])
    model.standardizer.fit(sample.region_features[sample.region_mask])
    if isinstance(model.worker, LSTMWorker):
        counts = torch.ones(model.config.vocab_size)
        for ids in examples.ids:
            counts.index_add_(0, torch.from_numpy(ids), torch.ones(len(ids)))
        model.worker.output.bias.copy_(counts.log() - counts.log().mean())
    return model


def untrained_model(settings: ModelSettings, processor: DHPVProcessor, region_size: int) -> DHPVModel:
    fields: dict[str, Any] = settings.model_dump(exclude={"prompt"}) | _processor_fields(processor)
    fields["region_size"] = region_size
    vocabulary, regions = processor.vocabulary, processor.region_settings
    if not isinstance(vocabulary, SubwordVocabulary):
        return DHPVModel(DHPVConfig(**fields))

    assert regions is not None
    name, revision = regions["encoder"], regions["revision"]
    text_config = read_token_config(name, revision).text_config
    fields |= {
        "worker_model": name,
        "worker_revision": revision,
        "worker_layers": text_config.num_hidden_layers,
        "worker_shapes": projection_shapes(name, text_config),
        "prompt_ids": list(Chat(name, revision).around_the_photo(settings.prompt)),
        "dot_id": vocabulary.dot_id,
        "embedding_size": text_config.hidden_size,
        "word_attention_heads": 0,
        "coverage": False,
        "tie_word_embeddings": False,
    }
    model = DHPVModel(DHPVConfig(**fields))
    for kind, tokens in model.worker.named_buffers(recurse=False):
        tokens.copy_(torch.tensor(getattr(vocabulary, kind)))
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
    assert isinstance(grown.worker, LSTMWorker) and isinstance(model.worker, LSTMWorker)
    grown.worker.output.bias[model.config.vocab_size :] = model.worker.output.bias.min()
    return grown
