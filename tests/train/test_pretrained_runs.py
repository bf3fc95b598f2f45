"""Whole runs with a pretrained Worker and a judge, both tiny and random."""

import json
import shutil
import signal
from itertools import pairwise

import pytest
import torch
from datasets import DatasetDict
from safetensors.torch import load_file
from transformers import AutoModel

from dhpv import load_paragraphs
from dhpv.train import train
from dhpv.train.loop import Loop
from dhpv.train.recipe import STAGES
from dhpv.train.run.folder import RunFolder
from dhpv.train.run.stopping import Interrupted


@pytest.fixture(scope="module")
def settings(tiny_bases):
    return {
        "judge": str(tiny_bases["llava"]),
        "generation": {"min_words": 0, "target_words": None, "max_sentences": 2, "max_sentence_words": 2},
        "pretrain": {"epochs": 3, "photos_per_pass": 5, "select_by": "objective"},
        "rewards": {"metric": {"truth": 1, "cider": 1}, "sentences": 2, "stop_weight": 1, "batch_size": 5},
        "rewards.select_by": "last",
        "rewards.cross_entropy_weight": 0,
        "value_networks": {"target": "judge", "epochs": 3, "min_confidence": 0.3, "sentences": 2},
    }


@pytest.fixture(scope="module")
def whole(photo_folder, tiny_bases, settings, tmp_path_factory):
    changes = settings | {"model.worker_model": str(tiny_bases["smolvlm"])}
    return train(photo_folder, tmp_path_factory.mktemp("whole") / "run", "smoke", settings=changes)


def test_every_stage_runs_and_moves_only_its_own_networks(whole):
    policy = {"manager", "worker"}
    changes = {"rewards": policy, "retrieval": {"retrieval"}, "values": policy}
    changes["value_networks"] = {"value_network", "manager"}  # its stop head
    for before, stage in pairwise(STAGES):
        old, new = (load_file(whole.path / "stages" / name / "model.safetensors") for name in (f"{before}/best", stage))
        assert {name.split(".")[0] for name in new if name not in old or not new[name].equal(old[name])} == changes[
            stage
        ]
    assert not list((whole.path / "checkpoints").iterdir())
    logged = [entry for entry in RunFolder(whole.path).read_metrics() if "grounding" in entry]
    assert [0 < entry["grounding"] < 1 for entry in logged] == [True] * 3


def test_the_result_gives_confidences_and_keeps_its_threshold(whole, photo_folder):
    inputs = whole.processor(photo_folder / "red_top.png").to(whole.model.device)
    output = whole.model.generate(**inputs, return_dict_in_generate=True)
    assert 0 < output.confidences[0, 0] < 1
    assert AutoModel.from_pretrained(whole.path).generation_config.min_confidence == 0.3
    assert whole.improved


def test_every_stage_learns_in_bfloat16_as_in_float32(whole, photo_folder, tiny_bases, settings, tmp_path, monkeypatch):
    # Accelerate's own setting cannot change within a process.
    monkeypatch.setattr("accelerate.Accelerator.autocast", lambda own: torch.autocast(own.device.type, torch.bfloat16))
    train(photo_folder, tmp_path, "smoke", settings=settings | {"model.worker_model": str(tiny_bases["smolvlm"])})
    halves, fulls = (RunFolder(run).read_metrics() for run in (tmp_path, whole.path))
    assert halves[0]["loss"] != fulls[0]["loss"]
    for half, full in zip(halves, fulls, strict=True):
        assert (half["stage"], half["split"], half["step"]) == (full["stage"], full["split"], full["step"])
        for key in ["entropy"] if "entropy" in full else full.keys() & {"loss", "perplexity"}:
            assert half[key] == pytest.approx(full[key], rel=0.3 if key == "entropy" else 0.1), (key, half)


def test_a_run_stopped_in_every_stage_ends_the_same(whole, photo_folder, tiny_bases, settings, tmp_path, monkeypatch):
    def stopping(loop, step, signals):
        if step == 0:
            signal.raise_signal(signal.SIGINT)
        return train_step(loop, step, signals)

    train_step, changes = Loop.train_step, settings | {"model.worker_model": str(tiny_bases["smolvlm"])}
    monkeypatch.setattr(Loop, "train_step", stopping)
    for _ in STAGES:
        with pytest.raises(Interrupted):
            train(photo_folder, tmp_path, "smoke", settings=changes)
    train(photo_folder, tmp_path, "smoke", settings=changes)
    path = "stages/values/model.safetensors"
    assert (tmp_path / path).read_bytes() == (whole.path / path).read_bytes()


@pytest.mark.parametrize("worker", ["pretrained", "lstm"])
def test_photos_without_paragraphs_train_on_truth(whole, finished_run, photo_folder, settings, tmp_path, worker):
    photos = shutil.copytree(photo_folder, tmp_path / "photos", ignore=shutil.ignore_patterns("*.jsonl"))
    start, stages = whole.path if worker == "pretrained" else finished_run, ["rewards", "value_networks"]
    result = train(photos, tmp_path / "run", "smoke", start, stages=stages, settings=settings, rewards="truth")
    assert not result.model.manager.stop.weight.cpu().equal(AutoModel.from_pretrained(start).manager.stop.weight)
    assert result.model.config.has_confidence
    assert "cider" not in result.scores
    with pytest.raises(FileNotFoundError, match="no paragraphs by people here"):
        train(photos, tmp_path / "other", "smoke", start, stages=["pretrain"])


def test_training_the_policy_drops_confidences_that_would_be_stale(whole, photo_folder, settings, tmp_path):
    result = train(photo_folder, tmp_path, "smoke", whole.path, stages=["pretrain"], settings=settings)
    assert result.model.value_network is None
    assert "min_confidence" not in json.loads((tmp_path / "generation_config.json").read_text())


def test_a_function_sees_its_photos_and_its_reward_selects_the_model(finished_run, photo_folder, tmp_path):
    def stripes(texts, references, image_ids, photos):
        for image_id, photo, [reference] in zip(image_ids, photos, references, strict=True):
            assert image_id.split("_")[0] in reference
            assert (photo.getpixel((24, 24)) == (220, 30, 30)) == image_id.startswith("red")
        return [text.count("stripe") - text.count("wall") for text in texts]

    data = load_paragraphs(photo_folder)
    changes = {"rewards": {"epochs": 6, "learning_rate": 0.03, "turns": {"both": "paragraph"}, "samples": 4}}
    changes["rewards"] |= {"cross_entropy_weight": 0, "validations": 1}
    torch.manual_seed(0)
    result = train(
        DatasetDict(data), tmp_path, "smoke", finished_run, stages=["rewards"], settings=changes, rewards=stripes
    )
    first, last = (entry for entry in RunFolder(tmp_path).read_metrics() if entry["split"] == "validation")
    assert last["cider"] < first["cider"]
    assert result.scores["reward"] == last["reward"] > first["reward"]
