"""The starter beside its base model under transformers, in whichever precision is faster for that."""

from collections.abc import Iterator
from typing import Any

import timing
import torch
from peft import LoraConfig, get_peft_model
from timing import Row, best_time
from transformers import AutoModelForImageTextToText, AutoProcessor, pipeline

import dhpv
from dhpv.processing.photos import find_photos, read_photo
from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.train.run.cpu_setup import keep_freed_memory

FOLDER, BATCH = 64, 8


def measure() -> Iterator[Row]:
    device, photos = timing.device(), find_photos(timing.DATA / "stanford/images")[7::70][:FOLDER]
    writer = pipeline("image-to-text", model=dhpv.STARTER, trust_remote_code=True, device=device)
    model, processor = writer.model, writer.processor

    def describe(batch: list, **options: Any) -> torch.Tensor:
        return model.generate(**processor(images=batch, device=device).to(device), **options)

    # A peer writes as many tokens as the starter does before it drops any sentence.
    few = photos[:3]
    tokens = round(sum(describe([photo], min_confidence=0).shape[1] for photo in few) / len(few))
    alone = best_time(lambda: [describe([photo]) for photo in few], repeats=1) / len(few)
    piped = best_time(lambda: [writer(str(photo)) for photo in few], repeats=1) / len(few)
    yield Row("starter, one photo, through the pipeline", piped, "generate()", alone)

    began = timing.now()
    inputs = processor(images=photos, device=device).to(device)
    encoding = (timing.now() - began) / FOLDER
    together = encoding + best_time(lambda: model.generate(**inputs), repeats=1) / FOLDER
    mean_tokens = round(float(model.generate(**inputs, min_confidence=0).count_nonzero(1).float().mean()))
    yield Row(f"starter, a photo of {FOLDER}, encoding alone", encoding)

    name, dtype = model.config.worker_model, model.worker.base.dtype
    base = AutoModelForImageTextToText.from_pretrained(name, dtype=dtype).to(device)
    chat = AutoProcessor.from_pretrained(name, do_image_splitting=False)
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Describe the photo."}]}
    prompt = chat.apply_chat_template([message], add_generation_prompt=True)

    def base_writes(batch: list, count: int) -> None:
        given = chat(text=[prompt] * len(batch), images=[[read_photo(photo)] for photo in batch], return_tensors="pt")
        base.generate(**given.to(device), min_new_tokens=count, max_new_tokens=count)

    theirs = best_time(lambda: base_writes(few[:1], tokens), repeats=2)
    yield Row("starter, one photo, warm", alone, "its base", theirs, note=f"{tokens} tokens, {dtype}")
    by_size = {
        size: best_time(lambda size=size: base_writes(photos[:size], mean_tokens), repeats=1) / size
        for size in (FOLDER // 4, FOLDER)
    }
    note = f"{mean_tokens} tokens; " + ", ".join(f"at batch {size} {own:.2f} s" for size, own in by_size.items())
    yield Row(f"starter, a photo of {FOLDER}", together, "its base", min(by_size.values()), note=note)

    yield lora_step(model, processor, base.get_decoder(), base.lm_head, inputs["region_features"][:BATCH])


def lora_step(model: Any, processor: Any, decoder: Any, head: Any, features: torch.Tensor) -> Row:
    """Forward and backward from image tokens that are already computed. The baseline pads to the longest paragraph."""
    keep_freed_memory()
    texts = [record.references[0] for record in read_paragraphs(timing.DATA / "stanford")["validation"][:BATCH]]
    labels = processor(text=texts)["labels"].to(model.device)
    ours = best_time(lambda: model.train()(features, labels=labels).loss.backward(), repeats=2)

    adapted = get_peft_model(decoder, LoraConfig(r=model.config.lora_rank, target_modules="all-linear"))
    head.requires_grad_(False)
    before, after = (labels.new_tensor(ids).expand(BATCH, -1) for ids in model.config.prompt_ids)
    embed = decoder.get_input_embeddings()

    def theirs() -> None:
        text = embed(torch.cat([after, labels[:, :-1].clamp(0, head.out_features - 1)], dim=1))
        with torch.autocast(model.device.type, torch.bfloat16, enabled=text.dtype == torch.bfloat16):
            states = adapted(inputs_embeds=torch.cat([embed(before), features.to(text), text], dim=1)).last_hidden_state
            logits = head(states[:, -labels.shape[1] :]).flatten(0, 1).float()
        torch.nn.functional.cross_entropy(logits, labels.flatten().clamp(max=head.out_features - 1)).backward()

    return Row(
        f"LoRA step, a photo, batch {BATCH}", ours / BATCH, "transformers with peft", best_time(theirs, 2) / BATCH
    )
