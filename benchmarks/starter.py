"""The starter beside its base model under transformers, in whichever precision is faster for that."""

from collections.abc import Iterator
from typing import Any

import timing
import torch
from peft import LoraConfig, get_peft_model
from timing import Row, best_time
from transformers import AutoModelForImageTextToText, AutoProcessor

import dhpv
from dhpv.processing.photos import find_photos, read_photo
from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.train.run.cpu_setup import keep_freed_memory

FOLDER, BATCH = 16, 8


def measure() -> Iterator[Row]:
    model, processor = dhpv.DHPVModel.from_pretrained(dhpv.STARTER), dhpv.DHPVProcessor.from_pretrained(dhpv.STARTER)
    photos = find_photos(timing.DATA / "stanford/images")[::250][:FOLDER]

    def describe(batch: list, **options: Any) -> list[str]:
        return processor.batch_decode(model.generate(**processor(images=batch), **options))

    describe(photos[:1])
    alone = best_time(lambda: describe(photos[:1]), repeats=2)
    plain = best_time(lambda: describe(photos[:1], min_confidence=0), repeats=2)
    yield Row("starter, one photo, warm", alone, "without min_confidence", plain)
    together = best_time(lambda: describe(photos), repeats=1)

    # The base writes as many tokens as the starter does before it drops any sentence.
    inputs = processor(images=photos)
    tokens = model.generate(**inputs, min_confidence=0).count_nonzero(1)
    writing = [
        best_time(lambda options=options: model.generate(**inputs, **options), 1)
        for options in ({}, {"min_confidence": 0})
    ]
    yield Row(
        f"starter, writing alone, a photo of {FOLDER}",
        writing[0] / FOLDER,
        "without min_confidence",
        writing[1] / FOLDER,
    )

    name, dtype = model.config.worker_model, model.worker.base.dtype
    base = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype)
    chat = AutoProcessor.from_pretrained(name, do_image_splitting=False)
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Describe the photo."}]}
    prompt = chat.apply_chat_template([message], add_generation_prompt=True)

    def base_writes(batch: list, count: int) -> None:
        given = chat(text=[prompt] * len(batch), images=[[read_photo(photo)] for photo in batch], return_tensors="pt")
        base.generate(**given, min_new_tokens=count, max_new_tokens=count)

    theirs = best_time(lambda: base_writes(photos[:1], int(tokens[0])), repeats=2)
    yield Row("starter, one photo, warm", alone, "its base", theirs, note=f"{int(tokens[0])} tokens, {dtype}")
    theirs = best_time(lambda: base_writes(photos, round(float(tokens.float().mean()))), repeats=1)
    yield Row(f"starter, a photo of {FOLDER}", together / FOLDER, "its base", theirs / FOLDER, note="one batch")
    yield lora_step(model, processor, base.get_decoder(), base.lm_head, inputs["region_features"][:BATCH])


def lora_step(model: Any, processor: Any, decoder: Any, head: Any, features: torch.Tensor) -> Row:
    """Forward and backward from image tokens that are already computed. The baseline pads to the longest paragraph."""
    keep_freed_memory()
    texts = [record.references[0] for record in read_paragraphs(timing.DATA / "stanford")["validation"][:BATCH]]
    labels = processor(text=texts)["labels"]
    ours = best_time(lambda: model.train()(features, labels=labels).loss.backward(), repeats=2)

    adapted = get_peft_model(decoder, LoraConfig(r=model.config.lora_rank, target_modules="all-linear"))
    head.requires_grad_(False)
    before, after = (torch.tensor(ids).expand(BATCH, -1) for ids in model.config.prompt_ids)
    embed = decoder.get_input_embeddings()

    def theirs() -> None:
        text = embed(torch.cat([after, labels[:, :-1].clamp(0, head.out_features - 1)], dim=1))
        with torch.autocast("cpu", torch.bfloat16, enabled=text.dtype == torch.bfloat16):
            states = adapted(inputs_embeds=torch.cat([embed(before), features.to(text), text], dim=1)).last_hidden_state
            logits = head(states[:, -labels.shape[1] :]).flatten(0, 1).float()
        torch.nn.functional.cross_entropy(logits, labels.flatten().clamp(max=head.out_features - 1)).backward()

    return Row(
        f"LoRA step, a photo, batch {BATCH}", ours / BATCH, "transformers with peft", best_time(theirs, 2) / BATCH
    )
