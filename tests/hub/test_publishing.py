import json
import shlex
import shutil
import time
from argparse import ArgumentParser
from email.utils import formatdate

import pytest
from huggingface_hub import constants

from dhpv.cli import push
from dhpv.train.hub.model_card import write_model_card
from dhpv.train.hub.publishing import Publisher, add_hub_arguments


def start(*options):
    parser = ArgumentParser()
    add_hub_arguments(parser)
    return Publisher.from_arguments(parser.parse_args(options))


def start_pushing(*options):
    return start("--push_to_hub", "--hub_model_id", "org/dhpv", *options)


def dhpv_push(*options):
    parser = ArgumentParser()
    push.add_arguments(parser)
    return push.run(parser.parse_args(options))


def set_encoder(folder, encoder):
    settings = json.loads((folder / "processor_config.json").read_text())
    settings["region_settings"]["encoder"] = encoder
    (folder / "processor_config.json").write_text(json.dumps(settings))


@pytest.fixture
def run(tiny_checkpoint, tmp_path):
    """A run folder whose checkpoints can be told apart by their weights."""
    run = tmp_path / "my run"
    for name, folder in {"main": run, "pretrain": run / "stages/pretrain/best"}.items():
        shutil.copytree(tiny_checkpoint, folder)
        set_encoder(folder, "org/encoder")
        (folder / "model.safetensors").write_text(name)
        write_model_card(folder, recipe={}, data_name=str(tmp_path), data_counts={}, scores={}, stage=name)
    return run


def test_nothing_is_created_without_the_flag(hub):
    assert start() is None
    assert start("--hub_model_id", "org/dhpv") is None
    assert hub.repositories == {}


def test_a_new_repository_is_private_unless_asked(hub):
    start_pushing()
    start("--push_to_hub", "--hub_model_id", "open", "--hub_public")
    assert {name: repository.private for name, repository in hub.repositories.items()} == {
        "org/dhpv": True,
        "me/open": False,
    }


def test_name_token_and_access_are_checked_at_the_start(hub, monkeypatch):
    with pytest.raises(ValueError, match="needs --hub_model_id"):
        start("--push_to_hub")
    with pytest.raises(ValueError, match="a/b/c"):
        start("--push_to_hub", "--hub_model_id", "a/b/c")
    hub.read_only.add("org/dhpv")
    with pytest.raises(OSError, match=r"\Aorg/dhpv: .*HTTP 403.*\Z"):
        start_pushing()
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(OSError, match=r"\Aorg/dhpv: .*HTTP 401.*\Z"):
        start_pushing()
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(ValueError, match="hf auth login"):
        start_pushing()


def test_uploads_are_snapshots_sent_in_the_background_as_one_commit_each(hub, run):
    publisher = start_pushing()
    hub.commits_may_pass.clear()
    publisher.publish(run / "stages/pretrain/best", "pretrain")
    publisher.publish(run, "main")
    shutil.rmtree(run)
    repository = hub.repositories["org/dhpv"]
    assert len(repository.commits) == 1
    hub.commits_may_pass.set()

    assert publisher.finish()
    assert len(repository.commits) == 3
    assert [repository.files(branch)["model.safetensors"] for branch in ("pretrain", "main")] == [b"pretrain", b"main"]
    assert b'model="org/dhpv", revision="pretrain", trust' in repository.files("pretrain")["README.md"]
    assert b'model="org/dhpv", trust' in repository.files()["README.md"]


def test_only_the_checkpoint_is_uploaded(hub, run, tiny_checkpoint, tmp_path_factory):
    for name in ("run.json", "metrics.jsonl", "train.log", "optimizer.pt", "my_script.py", ".env"):
        (run / name).write_text(f"{run} {hub.token}")
    assert dhpv_push(str(run), "--hub_model_id", "org/dhpv") == 0
    files = hub.repositories["org/dhpv"].files()
    assert set(files) == {path.name for path in tiny_checkpoint.iterdir()} | {"README.md"}
    for private in (str(tmp_path_factory.getbasetemp()), hub.token):
        assert [name for name, content in files.items() if private.encode() in content] == []


def test_a_local_vision_network_is_not_published(hub, run, tiny_encoder, caplog):
    set_encoder(run, str(tiny_encoder))
    publisher = start_pushing()
    publisher.publish(run, "main")
    assert not publisher.finish()
    assert "which nobody else can load" in caplog.text
    assert hub.repositories["org/dhpv"].files() == {}


def test_a_failed_upload_stops_nothing_and_its_command_repeats_it(hub, run, caplog):
    hub.failing_branches.add("pretrain")
    publisher = start_pushing()
    publisher.publish(run / "stages/pretrain/best", "pretrain")
    publisher.publish(run, "main")
    assert not publisher.finish()
    repository = hub.repositories["org/dhpv"]
    assert repository.files("pretrain") == {}
    assert repository.files()["model.safetensors"] == b"main"
    assert "HTTP 500" in caplog.text

    program, command, *options = shlex.split(caplog.messages[-1].partition("To try again: ")[2])
    assert (program, command) == ("dhpv", "push")
    assert dhpv_push(*options) == 1
    hub.failing_branches.clear()
    assert dhpv_push(*options) == 0
    assert repository.files("pretrain")["model.safetensors"] == b"pretrain"


def test_a_later_success_makes_up_for_a_failure(hub, run):
    publisher = start_pushing()
    publisher.publish(run / "missing", "main")
    publisher.publish(run, "main")
    assert publisher.finish()


def test_pushing_a_wrong_or_damaged_folder_creates_no_repository(hub, run, tmp_path):
    (run / "config.json").write_text("{")
    with pytest.raises(ValueError, match=r"config\.json: not valid JSON"):
        dhpv_push(str(run), "--hub_model_id", "org/dhpv")
    with pytest.raises(ValueError, match="not a checkpoint"):
        dhpv_push(str(tmp_path), "--hub_model_id", "org/dhpv")
    assert hub.repositories == {}


def test_a_local_worker_is_not_published(hub, run, tmp_path):
    config = json.loads((run / "config.json").read_text())
    (run / "config.json").write_text(json.dumps(config | {"worker_model": str(tmp_path)}))
    with pytest.raises(ValueError, match="which nobody else can load"):
        dhpv_push(str(run), "--hub_model_id", "org/dhpv")


@pytest.mark.parametrize("name", ["My Photos", "写真", "/data/Fotos (Größe).csv", "a.b/c", "org/photos", "2024"])
def test_the_hub_takes_the_card_whatever_the_data_is_called(hub, run, name):
    write_model_card(run, recipe={}, data_name=name, data_counts={}, scores={"cider": 0.3}, stage="values")
    assert dhpv_push(str(run), "--hub_model_id", "org/dhpv") == 0


def test_a_card_that_the_hub_refuses_is_reported(hub, run, caplog):
    write_model_card(run, recipe={}, data_name="pets", data_counts={}, scores={"cider": 0.3}, stage="values")
    (run / "README.md").write_text((run / "README.md").read_text().replace("type: pets", "type: my pets"))
    assert dhpv_push(str(run), "--hub_model_id", "org/dhpv") == 1
    assert "dataset.type fails to match" in caplog.text


def test_a_base_on_the_hub_is_credited(hub, run, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    base, card = run / "stages/pretrain/best", {"recipe": {}, "data_counts": {}, "scores": {}, "stage": "values"}
    write_model_card(base, data_name="stanford", **card)
    hub.host("org/base", base)
    write_model_card(run, data_name="pets", init_from="org/base", **card)
    assert dhpv_push(str(run), "--hub_model_id", "org/dhpv") == 0
    published = hub.repositories["org/dhpv"].files()["README.md"]
    assert b"base_model: org/base" in published
    assert b"CC BY 4.0" in published


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr("dhpv.train.hub.publishing.sleep", waits.append)
    return waits


@pytest.mark.parametrize("request_for", ["repos/create", "auth-check", "/branch/", "validate-yaml", "/commit/"])
def test_a_busy_hub_is_asked_again_when_it_says(hub, run, waits, request_for):
    hub.busy[request_for] = [(429, "7"), (503, formatdate(time.time() + 100, usegmt=True))]
    assert dhpv_push(str(run), "--hub_model_id", "org/dhpv") == 0
    assert waits == [7, pytest.approx(100, abs=30)]
    assert hub.repositories["org/dhpv"].files()["model.safetensors"] == b"main"


@pytest.mark.parametrize(("answers", "waited"), [([(429, "86400")], []), ([(429, "1")] * 9, [1] * 5)])
def test_waiting_for_the_hub_has_an_end(hub, run, waits, answers, waited, caplog):
    hub.busy["/commit/main"] = answers
    assert dhpv_push(str(run), "--hub_model_id", "org/dhpv") == 1
    assert waits == waited
    assert "HTTP 429" in caplog.text
