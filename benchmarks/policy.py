"""Pretraining, decoding and a self-critical step, at the paper's sizes on the default regions."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import peer
import timing
import torch
from arithmetic import floor_seconds
from timing import Row, best_time

from dhpv import DHPVModel
from dhpv.train.data.preparation import Inputs, prepare
from dhpv.train.loop import Loop, LoopOptions
from dhpv.train.recipe_files import load_recipe
from dhpv.train.run.folder import RunFolder
from dhpv.train.run.processes import Processes
from dhpv.train.run.training_run import stage_for
from dhpv.train.stages.stage import Stage
from dhpv.train.stages.workbench import Workbench

SETTINGS = [
    *(f"model.{key}={json.dumps(value)}" for key, value in load_recipe("paper").model),
    "data.min_word_count=5",
    "generation.repeat_penalty=0",
    "pretrain.text_only=0",
    "pretrain.epochs=1",
    "rewards.turns={both: paragraph}",
    "rewards.metric=cider",
    "rewards.batch_size=8",
    "rewards.samples=5",
    "rewards.text_only=0",
    "rewards.cross_entropy_weight=0",
    "rewards.learning_rate=1e-6",
]


def set_up(*settings: str) -> tuple[DHPVModel, Workbench]:
    recipe = load_recipe("small", [*SETTINGS, *settings])
    model, bench = prepare(Inputs(str(timing.DATA / "stanford")), recipe, ["pretrain"], Processes())[:2]
    return model.to(timing.device()), bench


def train(stage: Stage, steps: int | None = None) -> float:
    """Seconds a photo through the training loop, reading from the cache and the optimizer included.

    It times the whole stage, or else that many `steps` after two that prepare the references and the optimizer.
    """
    with tempfile.TemporaryDirectory() as folder:
        loop = Loop(stage, RunFolder(Path(folder)), LoopOptions(), on_best=print)
        timed = range(2, 2 + steps) if steps else range(loop.steps)
        for step in range(timed.stop):
            if step == timed.start:
                began = timing.now()
            loop.train_step(step, [])
        return (timing.now() - began) / sum(len(loop.schedule[step].examples) for step in timed)


def measure() -> Iterator[Row]:
    yield Row(
        "pretraining, a photo, 400 photos",
        train(stage_for("pretrain", *set_up("data.max_train_photos=400"))),
        note="a smaller vocabulary",
    )

    # One epoch also gives the model sentences of natural lengths, which the speed of decoding depends on.
    model, bench = set_up()
    seconds, photos = train(stage_for("pretrain", model, bench)), bench.train.with_photo
    floor = floor_seconds(model, bench.train.text(photos), training=True) / len(photos)
    yield Row(f"pretraining, a photo, {len(photos):,} photos", seconds, floor_seconds=floor)

    rival = timing.PEER and peer.Peer(timing.PEER, model.config, model.device)
    if rival:
        batches = [bench.train.batch(photos[start : start + 32]).to(model.device) for start in (0, 32, 64)]
        theirs = best_time(lambda: [rival.pretrain(batch.region_features, batch.input_ids) for batch in batches], 1)
        yield Row("the same, beside the peer", seconds, peer.NAME, theirs / 96)

    features = bench.validation.batch(bench.validation.one_a_photo[:64]).region_features.to(model.device)
    for work, batches, beams in (
        ("greedy decoding, a token, batch 64", [features], 1),
        ("greedy decoding, a token, batch 1", features[:8].split(1), 1),
        ("beam search, a token, 5 beams, batch 16", [features[:16]], 5),
    ):
        yield decoding_row(work, model.eval(), rival, batches, beams)

    stage = stage_for("rewards", model, bench)
    theirs = rival and best_time(lambda: rival.self_critical(features[:8], samples=5), repeats=3) / 8
    yield Row("self-critical step, a photo, 5 samples", train(stage, steps=8), peer.NAME, theirs)


def decoding_row(work: str, model: DHPVModel, rival: peer.Peer | None, batches: list[torch.Tensor], beams: int) -> Row:
    def ours() -> list[torch.Tensor]:
        return [model.generate(batch, num_beams=beams) for batch in batches]

    paragraphs = ours()
    tokens = sum(int(ids.count_nonzero()) for ids in paragraphs)
    floor = beams * sum(floor_seconds(model, ids) for ids in paragraphs) / tokens
    theirs = None
    if rival:
        theirs = best_time(lambda: [rival.write(batch, block_trigrams=1, beam_size=beams) for batch in batches])
        theirs /= peer.TOKENS * sum(map(len, batches))
    return Row(work, best_time(ours) / tokens, peer.NAME, theirs, floor)
