"""Tiny networks and data that many tests share."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

COLOURS = {"red": (220, 30, 30), "green": (30, 180, 60), "blue": (30, 60, 220), "yellow": (240, 220, 40)}
SIDES = {"left": np.s_[:, :16], "right": np.s_[:, 32:], "top": np.s_[:16], "bottom": np.s_[32:]}
PARAGRAPHS = {
    (colour, side): f"The wall is {colour}. A white stripe is on the {side}. It's a {colour} wall, with a stripe."
    for colour in COLOURS
    for side in SIDES
}


@pytest.fixture(scope="session", autouse=True)
def private_feature_cache(tmp_path_factory):
    """Keeps the tests' region features out of the user's cache, in subprocesses too."""
    import datasets

    folder = tmp_path_factory.mktemp("datasets_cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_DATASETS_CACHE", str(folder))
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder)
        yield folder


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the Stanford paragraphs in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a random ViT with 16 features."""
    import torch
    from transformers import ViTConfig, ViTModel

    folder = tmp_path_factory.mktemp("tiny_encoder")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    ViTModel(ViTConfig(image_size=24, patch_size=4, **sizes)).save_pretrained(folder)
    preprocessing = {"size": {"height": 24, "width": 24}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return folder


@pytest.fixture(scope="session")
def photo_folder(tmp_path_factory):
    """An imagefolder of 16 coloured walls with a white stripe, each with its own paragraph."""
    folder = tmp_path_factory.mktemp("photos")
    rows = []
    for (colour, side), paragraph in PARAGRAPHS.items():
        pixels = np.full((48, 48, 3), COLOURS[colour], np.uint8)
        pixels[SIDES[side]] = 255
        Image.fromarray(pixels).save(folder / f"{colour}_{side}.png")
        rows.append(json.dumps({"file_name": f"{colour}_{side}.png", "text": paragraph}))
    (folder / "metadata.jsonl").write_text("\n".join(rows) + "\n")
    return folder


@pytest.fixture(scope="session")
def tiny_model():
    """Builds a random model whose choices are far from uniform, in evaluation mode."""
    import torch

    from dhpv import DHPVConfig, DHPVModel

    def build(seed=0, **changes):
        torch.manual_seed(seed)
        sizes = {"vocab_size": 12, "region_size": 6, "hidden_size": 8, "embedding_size": 6, "attention_size": 5}
        extras = {"word_attention_heads": 2, "coverage": True, "tie_word_embeddings": True, "punctuation_ids": [3]}
        judges = {"value_size": 7, "has_value_network": True, "has_retrieval": True}
        model = DHPVModel(DHPVConfig(**sizes | extras | judges | changes))
        with torch.no_grad():
            for parameter in model.parameters():
                parameter.mul_(2).add_(torch.randn_like(parameter), alpha=0.1)
        return model.eval()

    return build


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory, tiny_encoder, tiny_model):
    """The folder of a random model with value networks, and its processor."""
    from dhpv import DHPVProcessor
    from dhpv.processing.regions import RegionEncoder

    folder = tmp_path_factory.mktemp("tiny_checkpoint")
    processor = DHPVProcessor.from_paragraphs(PARAGRAPHS.values(), RegionEncoder(tiny_encoder).settings, min_count=1)
    model = tiny_model(
        vocab_size=len(processor.tokens),
        region_size=16,
        punctuation_ids=processor.punctuation_ids,
        processor_fingerprint=processor.fingerprint,
    )
    model.generation_config.max_sentences, model.generation_config.max_sentence_words = 3, 6
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
