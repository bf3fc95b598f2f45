"""From `train/rl.py --push_to_hub` to a stranger's process that has nothing of ours installed."""

import json
import subprocess
import sys
from pathlib import Path

from dhpv import DHPVModel, DHPVProcessor
from dhpv.processing.regions import RegionEncoder
from dhpv.train import rl
from dhpv.train.recipe import STAGES

INTERFACES = ["AutoModel", "AutoModelForImageTextToText", "image-to-text", "image-text-to-text"]


def training_options(photo_folder, run):
    options = ["--data", photo_folder, "--output_dir", run, "--recipe", "smoke", "--set", "regions.encoder=org/encoder"]
    return [*map(str, options), "--push_to_hub", "--hub_model_id", "org/dhpv"]


def run_python(*arguments, environment, folder):
    command = [sys.executable, *arguments]
    result = subprocess.run(command, env=environment, cwd=folder, input="", capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result


def describe(checkpoint, photo, encoder):
    features = RegionEncoder(encoder).encode([photo]).region_features.float()
    return DHPVProcessor.from_pretrained(checkpoint).decode(DHPVModel.from_pretrained(checkpoint).generate(features)[0])


def test_a_bad_token_stops_training_before_any_work(hub, photo_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    assert rl.main(training_options(photo_folder, tmp_path / "run")) == 1
    assert "org/dhpv: cannot write to this repository: HTTP 401" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_pushed_run_writes_the_same_paragraph_without_dhpv_and_offline(hub, photo_folder, tiny_encoder, tmp_path):
    run, photo = tmp_path / "run", photo_folder / "red_left.png"
    hub.host("org/encoder", tiny_encoder)
    hub.failing_branches.add("rewards")
    trainer = {"environment": hub.environment(tmp_path / "trainer"), "folder": tmp_path}
    training = run_python("-m", "dhpv.train.rl", *training_options(photo_folder, run), **trainer)

    assert "HTTP 500" in training.stderr
    assert f"Not uploaded: rewards. To try again: dhpv push {run} --hub_model_id org/dhpv" in training.stderr
    repository = hub.repositories["org/dhpv"]
    assert repository.private
    folders = {stage: run / "stages" / stage / "best" for stage in STAGES if stage != "rewards"} | {"main": run}
    for revision, folder in folders.items():
        assert repository.files(revision)["model.safetensors"] == (folder / "model.safetensors").read_bytes()
    assert b"model-index" in repository.files()["README.md"]

    def visit(*copy_ids, **variables):
        environment = hub.environment(tmp_path / "visitor") | variables
        arguments = [Path(__file__).with_name("visitor.py"), "org/dhpv", photo, *copy_ids]
        return json.loads(run_python(*arguments, environment=environment, folder=tmp_path).stdout)

    paragraph = describe(run, photo, tiny_encoder)
    assert visit("org/copy") == dict.fromkeys([*INTERFACES, "org/copy"], paragraph)
    hub.repositories.pop("org/encoder")
    assert visit(HF_HUB_OFFLINE="1") == dict.fromkeys(INTERFACES, paragraph)

    uploads = [files for repository in hub.repositories.values() for files in repository.commits.values()]
    for private in (str(tmp_path.parent), hub.token):
        assert {name for files in uploads for name, content in files.items() if private.encode() in content} == set()


def test_a_pretrained_worker_is_shared_without_its_base_and_needs_no_peft(hub, photo_folder, tiny_bases, tmp_path):
    run, photo = tmp_path / "run", photo_folder / "red_left.png"
    hub.host("org/base", tiny_bases["smolvlm"])
    settings = ["model.worker_model=org/base", "generation.max_sentences=2", "generation.max_sentence_words=2"]
    options = [
        f"--data={photo_folder}",
        f"--output_dir={run}",
        "--stages=pretrain",
        *(f"--set={text}" for text in settings),
    ]
    trainer = {"environment": hub.environment(tmp_path / "trainer"), "folder": tmp_path}
    run_python("-m", "dhpv.train.rl", *options, "--push_to_hub", "--hub_model_id=org/dhpv", **trainer)
    assert b"base_model: org/base" in hub.repositories["org/dhpv"].files()["README.md"]

    model, processor = DHPVModel.from_pretrained(run), DHPVProcessor.from_pretrained(run)
    model.config.worker_model = str(tiny_bases["smolvlm"])
    features = RegionEncoder(tiny_bases["smolvlm"], boxes="tokens").encode([photo]).region_features.float()
    visitor = {"environment": hub.environment(tmp_path / "visitor"), "folder": tmp_path}
    visit = run_python(Path(__file__).with_name("visitor.py"), "org/dhpv", photo, **visitor)
    assert json.loads(visit.stdout) == dict.fromkeys(INTERFACES, processor.decode(model.generate(features)[0]))
