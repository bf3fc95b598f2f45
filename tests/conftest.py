"""Tiny networks and data that many tests share."""

import json
import shutil
from functools import partial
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
def device():
    """The accelerator, if there is one. Weights and inputs are drawn on the CPU, so a seed means the same on any."""
    import torch

    from dhpv.devices import present_device

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cudnn, "allow_tf32", False)  # the tests' tolerances are those of float32
        yield present_device()


@pytest.fixture(scope="session")
def tensor(device):
    """`torch.tensor` on the device."""
    import torch

    return partial(torch.tensor, device=device)


@pytest.fixture(scope="session")
def load_model(device):
    """`AutoModel.from_pretrained` on the device."""
    from transformers import AutoModel

    return lambda folder: AutoModel.from_pretrained(folder).to(device)


@pytest.fixture(scope="session")
def inputs_from(device):
    """Calls a processor with its vision network on the device, and puts the result there."""
    return lambda processor, *given, **named: processor(*given, **named, device=device).to(device)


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
def tiny_model(device):
    """Builds a random model whose choices are far from uniform, on the device, in evaluation mode."""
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
        return model.to(device).eval()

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


@pytest.fixture
def run_examples(photo_folder, tmp_path, monkeypatch):
    """Runs a page's Python examples beside `photos/` and `photo.jpg`, and returns their namespace."""
    from markdown_it import MarkdownIt

    shutil.copytree(photo_folder, tmp_path / "photos")
    Image.open(min(photo_folder.glob("*.png"))).save(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)

    def run(page):
        namespace = {"__name__": "__main__"}
        for block in MarkdownIt().parse(page.read_text(encoding="utf-8")):
            if block.type == "fence" and block.info.strip() in ("python", "py"):
                # Padded with empty lines, so that a traceback points into the page.
                exec(compile("\n" * (block.map[0] + 1) + block.content, str(page), "exec"), namespace)
        return namespace

    return run


CHAT = (
    "{% for message in messages %}User:{% for part in message['content'] %}"
    "{{ '<image>' if part['type'] == 'image' else part['text'] }}{% endfor %}\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


@pytest.fixture(scope="session")
def tiny_bases(tmp_path_factory):
    """The folders of a random SmolVLM and a random LLaVA, each with four image tokens of 16 numbers."""
    import torch
    import transformers as hf
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    def tokenizer(is_llava):
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.Metaspace() if is_llava else pre_tokenizers.ByteLevel(False)
        backend.decoder = decoders.Metaspace() if is_llava else decoders.ByteLevel()
        alphabet = [*map(chr, range(33, 127)), "\n"] if is_llava else pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=len(alphabet) + 45,
            initial_alphabet=alphabet,
            special_tokens=["<pad>", "<image>"],
            show_progress=False,
        )
        backend.train_from_iterator([text.replace(".", "") + " so Yes No" for text in PARAGRAPHS.values()], trainer)
        return hf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
    vision = sizes | {"num_hidden_layers": 2, "image_size": 32, "initializer_range": 0.3}
    square = {"longest_edge": 32}
    smolvlm = hf.Idefics3Processor(
        hf.Idefics3ImageProcessorPil(size=square, max_image_size=square), tokenizer(False), 4, chat_template=CHAT
    )
    llava = hf.LlavaProcessor(
        hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32),
        tokenizer(True),
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=CHAT,
    )
    folders = {}
    for name, processor, config_class, options in [
        ("smolvlm", smolvlm, hf.Idefics3Config, {"vision_config": vision | {"patch_size": 8}, "pad_token_id": 0}),
        ("llava", llava, hf.LlavaConfig, {"vision_config": vision | {"patch_size": 16}}),
    ]:
        text = sizes | {"num_hidden_layers": 3, "num_key_value_heads": 2, "initializer_range": 0.3}
        text |= {"model_type": "llama", "vocab_size": len(processor.tokenizer)}
        torch.manual_seed(0)
        config = config_class(text_config=text, image_token_id=1, **options)
        folders[name] = tmp_path_factory.mktemp(name)
        hf.AutoModelForImageTextToText.from_config(config).save_pretrained(folders[name])
        processor.save_pretrained(folders[name])
    return folders


@pytest.fixture(scope="session")
def tiny_pretrained(tiny_bases, device):
    """Builds a model on a tiny base, on the device, and its processor. Unless `untrained`, every weight matters."""
    import torch

    from dhpv import DHPVProcessor
    from dhpv.train.recipe_files import load_recipe
    from dhpv.train.run.models import rebuilt, untrained_model

    def build(base="smolvlm", untrained=False, **changes):
        torch.manual_seed(0)
        processor = DHPVProcessor.from_worker_model(str(tiny_bases[base]))
        settings = load_recipe("small", {"model.hidden_size": 8, "model.attention_size": 5, "model.lora_rank": 2})
        model = rebuilt(untrained_model(settings.model, processor, 16), value_size=7, **changes)
        with torch.no_grad():
            for parameter in () if untrained else model.parameters():
                parameter.add_(torch.randn_like(parameter), alpha=0.2)
        return model.to(device).eval(), processor

    return build
