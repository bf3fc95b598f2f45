"""Eq. 16 for the judge: a photo's own sentences must outrank hard negatives."""

import random
from collections.abc import Sequence

import torch
from peft import LoraConfig, inject_adapter_in_model
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from dhpv.processing.feature_cache import CachedRegions
from dhpv.processing.text import sentence_texts
from dhpv.scoring.claims import claims, new_words
from dhpv.scoring.judge import Judge

from .negatives import with_one_word_swapped

# Small adapters in the middle layers, where the model makes up its mind, keep the file under a megabyte.
LAYERS, PROJECTIONS, RANK = range(12, 24), ["q_proj", "v_proj", "o_proj", "down_proj"], 4
LEARNING_RATE, PHOTOS_PER_STEP, MARGIN = 2e-3, 4, 2.0
OWN, SWAPPED, BORROWED = 4, 3, 2  # sentences a photo
# Halfway between the untuned and the tuned weights, the judge does better on models' sentences than at either end.
KEPT_SHARE = 0.5
NEIGHBOURS, MOST_WORDS = 5, 22


def contrast_loss(own: Tensor, other: Tensor) -> Tensor:
    """Eq. 16 over all pairs of logits. The second term holds zero as the border, so that photos stay comparable."""
    hinges = (MARGIN - own[:, None] + other).relu().mean()
    return hinges / MARGIN + functional.softplus(-own).mean() + functional.softplus(other).mean()


def tune(judge: Judge, tokens: CachedRegions, paragraphs: Sequence[str]) -> dict[str, Tensor]:
    """Train adapters inside `judge` for one pass over the photos, and return them as its tuning file holds them."""
    torch.manual_seed(0)
    for layer in LAYERS:
        config = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=PROJECTIONS)
        inject_adapter_in_model(config, judge.decoder.layers[layer])
    adapters = {name: weight for name, weight in judge.decoder.named_parameters() if weight.requires_grad}
    for weight in adapters.values():
        weight.data = weight.data.float()
    optimizer = torch.optim.AdamW(adapters.values(), LEARNING_RATE, betas=(0.9, 0.98), weight_decay=0)

    generator, neighbours = random.Random(0), _neighbours(tokens)
    sentences = [
        [text for text in claims(sentence_texts(text)) if len(text.split()) <= MOST_WORDS] for text in paragraphs
    ]
    for photo, paragraph in enumerate(tqdm(paragraphs, "Tuning the judge", unit="photo")):
        own = generator.sample(sentences[photo], min(OWN, len(sentences[photo])))
        other = [swapped for text in own if (swapped := with_one_word_swapped(text, paragraph, generator))][:SWAPPED]
        # A similar photo's sentence is likely to be false only if it says things that this paragraph does not.
        alike = [
            text for index in neighbours[photo] for text in sentences[index] if new_words([paragraph, text])[1] > 1
        ]
        other += generator.sample(alike, min(BORROWED, len(alike)))
        if own and other:
            logits = judge.logits(tokens.batch([photo])["region_features"][0], own + other)
            contrast_loss(logits[: len(own)], logits[len(own) :]).backward()
        if (photo + 1) % PHOTOS_PER_STEP == 0:
            done = (photo + 1) / len(paragraphs)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, 20 * done) * (1 - done)
            torch.nn.utils.clip_grad_norm_(adapters.values(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    for name, weight in adapters.items():
        if "lora_B" in name:
            weight.data *= KEPT_SHARE
    return {
        name.replace("lora_A.default.weight", "weight.down").replace(
            "lora_B.default.weight", "weight.up"
        ): weight.half()
        for name, weight in adapters.items()
    }


def _neighbours(tokens: CachedRegions) -> list[list[int]]:
    means = torch.cat([tokens.batch([photo])["region_features"].mean(1) for photo in range(len(tokens))])
    looks = functional.normalize((means - means.mean(0)) / means.std(0))
    return (looks @ looks.T).topk(min(NEIGHBOURS + 1, len(looks))).indices[:, 1:].tolist()
