import pytest
import torch

import dhpv
from dhpv.cli.describe.describer import Describer
from dhpv.processing.regions import RegionEncoder

WORDS = "red green blue black white small large old young tall cat dog man woman bus train tree sky road grass"


def save_checkpoint(folder, region_settings, region_size):
    """Random, with weights so large that each photo gets a paragraph of its own."""
    processor = dhpv.DHPVProcessor.from_paragraphs([f"{WORDS}, the dog's ball."], region_settings, min_count=1)
    config = dhpv.DHPVConfig(
        vocab_size=len(processor.tokens),
        region_size=region_size,
        punctuation_ids=processor.punctuation_ids,
        processor_fingerprint=processor.fingerprint,
        has_value_network=True,
        **dict.fromkeys(["hidden_size", "embedding_size", "attention_size", "value_size"], 16),
    )
    model = dhpv.DHPVModel(config)
    torch.manual_seed(0)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture
def checkpoint_saver():
    return save_checkpoint


@pytest.fixture(scope="module")
def checkpoint(tiny_encoder, tmp_path_factory):
    encoder = RegionEncoder(tiny_encoder)
    return save_checkpoint(tmp_path_factory.mktemp("checkpoint"), encoder.settings, encoder.feature_size)


@pytest.fixture(scope="module")
def describer(checkpoint, load_model):
    return Describer(load_model(checkpoint), dhpv.DHPVProcessor.from_pretrained(checkpoint))


@pytest.fixture(scope="module")
def confident(tiny_pretrained, tmp_path_factory):
    """A pretrained Worker that knows how sure it is, and its folder."""
    folder = tmp_path_factory.mktemp("confident")
    model, processor = tiny_pretrained(has_value_network=True, has_confidence=True)
    model.generation_config.max_sentence_words = 3
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return Describer(model, processor), folder
