import json
import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModel, AutoProcessor, BatchFeature

from dhpv import load_paragraphs
from dhpv.processing.feature_cache import region_features
from dhpv.scoring import score
from dhpv.train import train
from dhpv.train.recipe import STAGES
from dhpv.train.rl import main
from dhpv.train.run.folder import RunFolder


def weights(folder, *prefixes):
    tensors = load_file(folder / "model.safetensors")
    return {name: tensor.tolist() for name, tensor in tensors.items() if name.startswith(prefixes or "")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_logs_every_stage_and_records_what_reproduces_it(finished_run, device):
    metrics = RunFolder(finished_run).read_metrics()
    assert list(dict.fromkeys(entry["stage"] for entry in metrics)) == list(STAGES)
    for stage in ("rewards", "values"):
        logged = {key for entry in metrics if entry["stage"] == stage for key in entry}
        assert logged >= {"reward", "words", "entropy", "cider", "bleu_4", "samples"}

    record = json.loads((finished_run / "run.json").read_text())
    assert record["recipe"]["seed"] == 0
    assert record["recipe"]["rewards"]["batch_size"] == 5
    assert record["launches"][0]["versions"]["torch"] == torch.__version__
    assert {launch["device"] for launch in record["launches"]} == {device.type}
    assert Image.open(finished_run / "curves.png").size[0] > 500
    assert not list((finished_run / "checkpoints").glob("*"))


def test_tensorboard_gets_scores_and_paragraphs(finished_run):
    events = EventAccumulator(str(finished_run / "logs" / "dhpv")).Reload()
    metrics = RunFolder(finished_run).read_metrics()
    logged = [entry["reward"] for entry in metrics if (entry["stage"], entry["split"]) == ("rewards", "train")]
    assert [event.value for event in events.Scalars("rewards/train_reward")] == pytest.approx(logged)
    assert "rewards/validation_samples/text_summary" in events.Tags()["tensors"]


def test_the_run_folder_holds_the_best_policy_and_the_trained_judges(
    finished_run, photo_folder, load_model, inputs_from
):
    model, processor = load_model(finished_run), AutoProcessor.from_pretrained(finished_run)
    validation = load_paragraphs(photo_folder)["validation"]
    paragraphs = processor.batch_decode(model.generate(**inputs_from(processor, images=list(validation["image"]))))
    best = max(entry.get("cider", 0) for entry in RunFolder(finished_run).read_metrics())
    assert score(paragraphs, list(validation["references"]))["cider"] == pytest.approx(best)
    assert best > 0
    for stage, network in (("retrieval", "retrieval"), ("value_networks", "value_network")):
        assert weights(finished_run, network) == weights(finished_run / "stages" / stage / "best", network) != {}


def test_the_cached_and_the_direct_path_agree(finished_run, photo_folder, load_model, inputs_from, device):
    model, processor = load_model(finished_run), AutoProcessor.from_pretrained(finished_run)
    photos = load_paragraphs(photo_folder)["train"]
    cached = BatchFeature(region_features(photos, processor.region_encoder, device=device).batch(range(14))).to(device)
    direct = inputs_from(processor, list(photos["image"]))
    assert torch.equal(cached["region_features"], direct["region_features"])
    assert torch.equal(model.generate(**cached), model.generate(**direct))


def test_each_stage_changes_only_its_own_networks(finished_run):
    policy = {"manager", "worker"}
    changes = {"rewards": policy, "retrieval": {"retrieval"}, "value_networks": {"value_network"}, "values": policy}
    for before, stage in pairwise(STAGES):
        old, new = weights(finished_run / "stages" / before / "best"), weights(finished_run / "stages" / stage)
        assert {name.split(".")[0] for name in new if new[name] != old.get(name)} == changes[stage]


def test_the_seed_decides_the_weights_and_stages_can_be_added_later(finished_run, smoke_arguments, tmp_path):
    assert main(smoke_arguments(tmp_path / "same", "--stages", "pretrain", **{"rewards.epochs": 9})) == 0
    assert main(smoke_arguments(tmp_path / "same")) == 0
    assert weights(tmp_path / "same/stages/values") == weights(finished_run / "stages/values")
    assert main(smoke_arguments(tmp_path / "other", "--stages", "pretrain", seed=1)) == 0
    assert weights(tmp_path / "other/stages/pretrain") != weights(finished_run / "stages/pretrain")


def test_a_stage_that_does_not_improve_leaves_the_better_policy(finished_run, smoke_arguments, tmp_path, caplog):
    too_small_to_matter = {"values.learning_rate": 1e-7}
    assert (
        main(smoke_arguments(tmp_path, "--init_from", finished_run, "--stages", "values", **too_small_to_matter)) == 0
    )
    assert "values did not improve cider" in caplog.text
    assert weights(tmp_path) == weights(finished_run) != weights(tmp_path / "stages/values")


def test_fine_tuning_learns_the_users_words(
    finished_run, smoke_arguments, photo_folder, tmp_path, caplog, load_model, inputs_from
):
    data = shutil.copytree(photo_folder, tmp_path / "data")
    (data / "metadata.jsonl").write_text((photo_folder / "metadata.jsonl").read_text().replace("wall", "façade"))
    arguments = ("--init_from", finished_run, "--stages", "pretrain", "--data", data)
    assert main(smoke_arguments(tmp_path / "run", *arguments)) == 0

    model, processor = load_model(tmp_path / "run"), AutoProcessor.from_pretrained(tmp_path / "run")
    assert processor.tokens == [*AutoProcessor.from_pretrained(finished_run).tokens, "façade"]
    assert "façade" in processor.decode(model.generate(**inputs_from(processor, data / "red_top.png"))[0])
    assert model.estimate_values(**inputs_from(processor, data / "red_top.png", "A façade.")).word_values.all()
    assert "grows by 1 words" in caplog.text


def test_the_paper_recipe_runs_every_stage(smoke_arguments, tmp_path):
    small = {"regions.boxes": "pyramid", "value_size": 8, "rewards.steps_per_turn": 1, "rewards.rollouts": 2}
    small |= {f"model.{part}_size": 8 for part in ("hidden", "embedding", "attention")}
    small |= {f"{stage}.epochs": 1 for stage in STAGES} | {"pretrain.learning_rate": 1e-4, "pretrain.validations": 1}
    small |= {"rewards.validations": 1, "generation.max_sentence_words": 8, "generation.max_sentences": 3}
    assert main(smoke_arguments(tmp_path, "--recipe", "paper", **small)) == 0
    assert weights(tmp_path / "stages/rewards") != weights(tmp_path / "stages/pretrain/best")
    assert AutoModel.from_pretrained(tmp_path).generation_config.trigram_penalty == 0


def test_imported_features_train_a_model_that_takes_no_photo(smoke_arguments, photo_folder, tmp_path):
    (features := tmp_path / "regions_att").mkdir()
    for index, photo in enumerate(sorted(photo_folder.glob("*.png"))):
        np.savez(features / f"{photo.stem}.npz", feat=np.random.default_rng(index).random((2 + index, 9), np.float32))
    assert main(smoke_arguments(tmp_path / "run", "--features", features, "--stages", "pretrain,rewards")) == 0
    assert AutoModel.from_pretrained(tmp_path / "run").config.region_size == 9
    with pytest.raises(ValueError, match="cannot take a photo"):
        AutoProcessor.from_pretrained(tmp_path / "run")(photo_folder / "red_top.png")


def test_other_settings_or_data_never_touch_a_run(finished_run, smoke_arguments, photo_folder, tmp_path, capsys):
    run = shutil.copytree(finished_run, tmp_path / "run")
    before = contents(run)
    assert main(smoke_arguments(run, **{"rewards.temperature": 0.11})) == 1
    assert "rewards.temperature was" in capsys.readouterr().err

    data = shutil.copytree(photo_folder, tmp_path / "data")
    assert main(smoke_arguments(run, "--data", data)) == 0  # the same data in another place
    Image.new("RGB", (48, 48)).save(data / "red_top.png")
    assert main(smoke_arguments(run, "--data", data)) == 1
    assert "data was" in capsys.readouterr().err
    assert contents(run) == before


def test_a_folder_with_other_files_is_left_alone(smoke_arguments, tmp_path, capsys):
    (tmp_path / "README.md").write_text("mine")
    assert main(smoke_arguments(tmp_path)) == 1
    assert "not a run's" in capsys.readouterr().err
    assert contents(tmp_path) == {tmp_path / "README.md": b"mine"}


def test_two_runs_cannot_share_a_folder(smoke_arguments, tmp_path, capsys):
    with RunFolder(tmp_path).locked():
        assert [main(smoke_arguments(tmp_path)) for _ in range(2)] == [1, 1]  # the first must leave the lock
    assert "in use by another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--stages", "rewards"], "needs a trained policy"),
        (["--stages", "pretrain,values"], "needs the value_networks stage"),
        (["--stages", "pretrian"], "stages.0"),
        (["--set", "rewards.metric=nowhere.py:fluency"], "nowhere.py:fluency cannot be loaded"),
        (["--init_from", "anywhere", "--set", "model.hidden_size=8"], "come from --init_from"),
    ],
)
def test_a_run_that_cannot_finish_is_refused_at_once(smoke_arguments, tmp_path, capsys, arguments, message):
    assert main(smoke_arguments(tmp_path / "runs" / "mine", *arguments)) == 1
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_a_refused_run_leaves_the_users_own_folder_as_it_was(tmp_path):
    folder = RunFolder(tmp_path)
    with pytest.raises(ValueError, match="refused"), folder.locked():
        folder.unavailable.write_text("[]")
        raise ValueError("refused")
    assert list(tmp_path.iterdir()) == []


def test_a_fine_tune_learns_new_words_and_keeps_the_checkpoints_own(finished_run, photo_folder, tmp_path):
    sheet = tmp_path / "sheet.csv"
    rows = (f"{path},Archive {path.stem.split('_')[0]}.\n" for path in sorted(photo_folder.glob("*.png")))
    sheet.write_text("file_name,text\n" + "".join(rows))
    result = train(sheet, tmp_path / "run", "finetune", finished_run, settings={"pretrain.learning_rate": 0.01})
    known = AutoModel.from_pretrained(finished_run).worker.embedding.weight
    assert result.model.worker.embedding.weight[:-1].cpu().equal(known)
    assert {(text.split()[0], len(text.split())) for text in result.scores["samples"]} == {("Archive", 2)}


def test_a_fine_tune_that_gains_nothing_ends_early_and_says_so(finished_run, photo_folder, tmp_path, caplog):
    result = train(photo_folder, tmp_path, "finetune", finished_run, settings={"pretrain.learning_rate": 5.0})
    assert not result.improved
    assert weights(tmp_path) == weights(finished_run)
    assert "since it has stopped gaining" in caplog.text
    assert "did not improve on the starting model" in caplog.messages[-1]
    assert "still the model that the run began from" in (tmp_path / "README.md").read_text()
