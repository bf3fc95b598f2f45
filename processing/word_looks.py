"""How words look: their embeddings by the text tower of the network that makes the regions."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm
from transformers import AutoModel, PreTrainedTokenizerFast

from .feature_cache import cache_entry
from .feature_cache_files import is_intact, read_regions, write_regions
from .regions import Device, RegionEncoder, Regions
from .regions_networks import check_unchanged, load_pretrained, tune_for_cpu

PROMPT = "a photo of {}."
WHOLE_PHOTO = torch.tensor([[0.0, 0.0, 1.0, 1.0]])


def word_looks(words: Sequence[str], encoder: RegionEncoder, device: Device = None) -> Tensor:
    """Unit vectors (words, feature size) in the space of the regions that `pooling="head"` makes.

    Each word is cached as the one region of a photo that shows nothing else.
    """
    prompts = [PROMPT.format(word.lower()) for word in words]
    entries = {prompt: cache_entry(encoder.settings, prompt) for prompt in prompts}
    if lacking := [prompt for prompt, entry in entries.items() if not is_intact(entry)]:
        embedded = zip(lacking, _embed_each(lacking, encoder, torch.device(device or "cpu")), strict=True)
        for prompt, look in tqdm(embedded, "Encoding words", len(lacking), unit="word", disable=None):
            write_regions(entries[prompt], Regions(look, WHOLE_PHOTO))
    return torch.cat([read_regions(entries[prompt]).region_features for prompt in prompts]).float()


@torch.no_grad()
def _embed_each(prompts: list[str], encoder: RegionEncoder, device: torch.device) -> Iterator[Tensor]:
    """One at a time, like photos, so that a word's look does not depend on which others the cache lacked."""
    name, revision = encoder.encoder, encoder.settings["revision"]
    check_unchanged(name, revision)
    try:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(name, revision=revision)
    except (OSError, ValueError) as error:
        raise OSError(f"{name}: cannot read its tokenizer.json: add it, or set model.word_spotting=false") from error
    with torch.random.fork_rng(devices=[]):
        tower = load_pretrained(AutoModel, name, revision).text_model.to(device).eval()
    if device.type == "cpu":
        tune_for_cpu(tower)
    # SigLIP reads a text from its last position, and was trained only on texts padded to the full length.
    length = tower.config.max_position_embeddings
    ids = tokenizer(prompts, padding="max_length", truncation=True, max_length=length, return_tensors="pt").input_ids
    for prompt_ids in ids.to(device).split(1):
        yield functional.normalize(tower(input_ids=prompt_ids).pooler_output).half().cpu()
