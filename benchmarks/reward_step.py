"""A step of the default recipe's `rewards` beside trl's RLOO trainer, with the same base, LoRA rank and judge."""

import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import timing
import torch
from datasets import Dataset
from peft import LoraConfig
from timing import Row, best_time
from transformers import AutoModelForImageTextToText, AutoProcessor, PrinterCallback

import dhpv
from dhpv.base_decoder import PROJECTIONS
from dhpv.processing.photos import read_photo
from dhpv.processing.text import sentence_texts
from dhpv.train.data.preparation import Inputs, prepare
from dhpv.train.loop import Loop, LoopOptions
from dhpv.train.recipe_files import load_recipe
from dhpv.train.run.folder import RunFolder
from dhpv.train.run.processes import Processes
from dhpv.train.run.training_run import stage_for

PHOTOS = 4
DECODER_LAYERS = rf".*text_model.*({'|'.join(PROJECTIONS)})"


def measure() -> Iterator[Row]:
    sizes = {"data.max_train_photos": 2 * PHOTOS, "data.max_validation_photos": 2, "rewards.batch_size": PHOTOS}
    recipe = load_recipe("default", sizes | {"rewards.epochs": 1})
    inputs = Inputs(str(timing.DATA / "stanford"), init_from=dhpv.STARTER)
    model, bench = prepare(inputs, recipe, ["rewards"], Processes())[:2]
    stage, settings = stage_for("rewards", model.to(timing.device()), bench), recipe.rewards
    with tempfile.TemporaryDirectory() as folder:
        loop = Loop(stage, RunFolder(Path(folder)), LoopOptions(), on_best=print)
        loop.train_step(0, [])
        seconds = best_time(lambda: loop.train_step(1, []), repeats=1)

    sentences = settings.samples * settings.sentences  # of each photo
    theirs = None
    if find_spec("trl"):
        batch = bench.train.batch(bench.train.with_photo[:1]).to(model.device)
        tokens = model.eval().generate(**batch.photos, num_sentences=settings.sentences).shape[1]
        theirs = rloo_step(bench, model, tokens) / sentences
    note = f"{sentences} sentences a photo; trl's samples have as many tokens"
    yield Row("reward step, a rewarded sentence", seconds / PHOTOS / sentences, "trl's RLOO", theirs, note=note)


def rloo_step(bench: Any, model: Any, tokens: int) -> float:
    """Seconds for one photo's samples. Its vision tower is frozen, and the judge gets the cached image tokens."""
    from trl import RLOOConfig, RLOOTrainer

    name, settings, split = model.config.worker_model, bench.recipe.rewards, bench.train.split
    rows, ends = split.regions.rows[:2], []
    prompt = [{"role": "user", "content": bench.recipe.model.prompt}]
    photos = [{"prompt": prompt, "image": read_photo(split.photos[row]), "place": n} for n, row in enumerate(rows)]

    def truth(completions: list, place: list[int], **_: Any) -> list[float]:
        claims = [sentence_texts(completion[0]["content"]) for completion in completions]
        [image_tokens] = split.judged.batch(place[:1])["region_features"]
        chances = iter(bench.judge(image_tokens, [claim for own in claims for claim in own]))
        return [sum(next(chances) for _ in own) for own in claims]

    class Clock(PrinterCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(timing.now())

        def on_log(self, *_: Any, **__: Any) -> None:
            pass

    dtype = model.worker.base.dtype
    with tempfile.TemporaryDirectory() as folder:
        arguments = RLOOConfig(
            folder,
            max_steps=2,
            per_device_train_batch_size=settings.samples,
            num_generations=settings.samples,
            temperature=settings.temperature,
            max_completion_length=tokens,
            generation_kwargs={"min_new_tokens": tokens},
            beta=0,
            gradient_checkpointing=False,
            bf16=False,
            use_cpu=model.device.type == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = RLOOTrainer(
            AutoModelForImageTextToText.from_pretrained(name, dtype=dtype),
            truth,
            arguments,
            Dataset.from_list(photos),
            processing_class=AutoProcessor.from_pretrained(name, do_image_splitting=False, padding_side="left"),
            peft_config=LoraConfig(r=model.config.lora_rank, target_modules=DECODER_LAYERS),
        )
        trainer.pop_callback(PrinterCallback)
        trainer.add_callback(Clock())
        with torch.autocast(model.device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            trainer.train()
    return ends[1] - ends[0]
