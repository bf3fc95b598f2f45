"""Runs that are killed, stopped or starved, and then resumed."""

import errno
import multiprocessing
import os
import pkgutil
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import torch

from dhpv.train.recipe import STAGES
from dhpv.train.rl import main
from dhpv.train.run.folder import RunFolder
from dhpv.train.stages.pretrain import Pretrain

EVERY_STEP = ("--checkpoint_steps", 1)


def outcome(run):
    models = {path.relative_to(run): path.read_bytes() for path in run.rglob("model.safetensors")}
    validations = [entry for entry in RunFolder(run).read_metrics() if entry["split"] == "validation"]
    return models, [entry | {"seconds": None} for entry in validations]


def checkpoints(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


def before_call(patch, target, act, when=lambda *arguments: True, number=1):
    """Do `act(*arguments)` just before the `number`-th call of `target` for which `when` holds."""
    original, calls = pkgutil.resolve_name(target), []

    def wrapper(*arguments, **options):
        if when(*arguments):
            calls.append(arguments)
            if len(calls) == number:
                act(*arguments)
        return original(*arguments, **options)

    patch.setattr(target, wrapper)


def at_step(patch, stage, step, act):
    before_call(
        patch, "dhpv.train.loop.Loop.train_step", act, lambda loop, now, _: (loop.stage.name, now) == (stage, step)
    )


def is_checkpoint(path, content):
    return path.parent.name == "checkpoints"


def kill(*arguments):
    os.kill(os.getpid(), signal.SIGKILL)


def write_half_and_kill(path, content):
    with path.open("wb") as file:
        file.write(content[: len(content) // 2])
    kill()


@pytest.mark.skipif(torch.accelerator.is_available(), reason="a forked child cannot use its parent's GPU")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_killed_everywhere_ends_like_an_uninterrupted_one(smoke_arguments, tmp_path, monkeypatch, request):
    # A forked child needs no imports, but cannot use its parent's thread pool.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "first_cache")
    assert main(smoke_arguments(tmp_path / "whole")) == 0

    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    arguments = smoke_arguments(tmp_path / "run", *EVERY_STEP)
    deaths = [
        lambda patch: before_call(patch, "dhpv.processing.feature_cache.write_regions", kill, number=6),
        lambda patch: before_call(patch, "pathlib.Path.write_bytes", write_half_and_kill, is_checkpoint, number=3),
        lambda patch: at_step(patch, "pretrain", 5, kill),
        lambda patch: before_call(patch, "pathlib.Path.rename", kill),  # as the stage's models are put in place
        *(lambda patch, stage=stage: at_step(patch, stage, 1, kill) for stage in STAGES[1:]),
    ]
    for arrange in deaths:
        with monkeypatch.context() as patch:
            arrange(patch)
            child = multiprocessing.get_context("fork").Process(target=main, args=(arguments,))
            child.start()
        child.join(120)
        assert child.exitcode == -signal.SIGKILL

    assert checkpoints(tmp_path / "run") == ["values-000000001.safetensors"]
    assert main(arguments) == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


@pytest.fixture
def pretraining(smoke_arguments, finished_run, tmp_path):
    """Runs the first stage; `finishes_well()` resumes it and compares it with an uninterrupted run."""

    def run(*more):
        return main(smoke_arguments(tmp_path, "--stages", "pretrain", *more))

    def finishes_well():
        path = "stages/pretrain/model.safetensors"
        return run() == 0 and (tmp_path / path).read_bytes() == (finished_run / path).read_bytes()

    run.finishes_well = finishes_well
    return run


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_first(pretraining, tmp_path, monkeypatch, caplog, number):
    with monkeypatch.context() as patch:
        at_step(patch, "pretrain", 4, lambda *_: signal.raise_signal(number))
        assert pretraining() == 130
    assert checkpoints(tmp_path) == ["pretrain-000000005.safetensors"]
    assert pretraining.finishes_well()
    assert "resuming after step 5" in caplog.text


def test_a_full_disk_loses_no_checkpoint(pretraining, tmp_path, monkeypatch, capsys):
    def fill_the_disk(path, content):
        Path(path).write_text("a start")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        before_call(patch, "pathlib.Path.write_bytes", fill_the_disk, is_checkpoint, number=5)
        assert pretraining(*EVERY_STEP) == 1
    assert "pretrain-000000005.safetensors: No space left on device" in capsys.readouterr().err
    assert checkpoints(tmp_path) == ["pretrain-000000003.safetensors", "pretrain-000000004.safetensors"]
    assert pretraining.finishes_well()


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-9] + b"x" * 9], ids=["cut", "changed"])
def test_a_damaged_checkpoint_is_passed_over(pretraining, tmp_path, monkeypatch, caplog, damage):
    with monkeypatch.context() as patch:
        at_step(patch, "pretrain", 4, lambda *_: signal.raise_signal(signal.SIGTERM))
        pretraining(*EVERY_STEP)
    newest = tmp_path / "checkpoints" / "pretrain-000000005.safetensors"
    newest.write_bytes(damage(newest.read_bytes()))
    assert pretraining.finishes_well()
    assert f"{newest} is damaged" in caplog.text
    assert "resuming after step 4" in caplog.text


def test_a_loss_that_is_not_finite_stops_the_run_before_it_does_harm(pretraining, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        loss = Pretrain.loss
        patch.setattr(Pretrain, "loss", lambda self, batch, step: (loss(self, batch, step)[0] / (step != 3), {}))
        assert pretraining(*EVERY_STEP, "--keep_checkpoints", 1) == 1
    assert "not finite at step 4" in capsys.readouterr().err
    assert checkpoints(tmp_path) == ["pretrain-000000003.safetensors"]
    assert pretraining.finishes_well()


def test_a_run_resumes_after_an_upgrade_has_replaced_its_starter(smoke_arguments, finished_run, tmp_path, monkeypatch):
    def fine_tune(run, starter):
        return main(smoke_arguments(tmp_path / run, "--init_from", starter, "--stages", "pretrain,rewards"))

    old, new = finished_run / "stages/pretrain", finished_run / "stages/values"
    monkeypatch.setattr("dhpv.STARTER", str(shutil.copytree(old, tmp_path / "hub_configs/starter")))
    assert fine_tune("whole", "starter") == 0
    with monkeypatch.context() as patch:
        at_step(patch, "pretrain", 25, lambda *_: os.kill(os.getpid(), signal.SIGINT))
        assert fine_tune("run", "starter") == 130
    assert fine_tune("run", new) == 1

    shutil.copytree(new, tmp_path / "hub_configs/starter", dirs_exist_ok=True)
    assert fine_tune("run", "starter") == 0
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")
