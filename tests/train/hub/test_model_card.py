import json

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

import dhpv
from dhpv.train.hub.model_card import write_model_card

REGIONS = {"encoder": "org/encoder", "revision": "abc123", "boxes": "pyramid"}


def write_card(folder, region_settings=REGIONS, config=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps({"vocab_size": 4037, "region_size": 2048} | (config or {})))
    (folder / "processor_config.json").write_text(json.dumps({"region_settings": region_settings}))
    arguments = {
        "recipe": {"pretrain": {"epochs": 8, "betas": (0.9, 0.99)}},
        "data_name": "org/photos",
        "data_counts": {"train": 3796, "validation": 519},
        "scores": {"cider": 0.22049, "bleu_4": 0.086, "words": 61.0},
        "stage": "rewards",
    }
    write_model_card(folder, **arguments | changes)
    return ModelCard.load(folder / "README.md")


def test_scores_are_model_index_metadata(tmp_path):
    card = write_card(tmp_path)
    assert [
        (result.dataset_name, result.dataset_split, result.metric_type, result.metric_value)
        for result in card.data.eval_results
    ] == [("org/photos", "validation", "cider", 22.05), ("org/photos", "validation", "bleu_4", 8.6)]
    assert (card.data.license, card.data.pipeline_tag) == ("apache-2.0", "image-to-text")


def test_the_card_gives_use_data_recipe_limits_and_licence(tmp_path):
    text = write_card(tmp_path).text
    facts = ["pipeline(", "org/encoder at revision abc123", "| train | 3,796 |", "| CIDEr-D | 22.05 |", "epochs: 8"]
    assert [fact for fact in [*facts, "## Limits", "## Licence", "rewards stage"] if fact not in text] == []
    assert "Krause" not in text
    assert "Krause" in write_card(tmp_path, data_name="data/sets/stanford/").text


def test_a_model_without_photos_or_scores_claims_neither(tmp_path):
    card = write_card(tmp_path, region_settings=None, scores={})
    assert "cannot take a photo" in card.text
    assert "pipeline(" not in card.text
    assert "model-index" not in card.content


@pytest.mark.parametrize(
    "location",
    ["/home/secret/pets", "~/secret/pets", "secret/pets", r"C:\secret\pets", "https://me:secret@host/pets?key=secret"],
)
def test_no_path_or_url_is_published(tmp_path, monkeypatch, location):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret/pets").mkdir(parents=True)
    recipe = {"features": [location], "init": {"from": tmp_path / "secret"}}
    recipe["rewards"] = {"metric": {f"{location}/mine.py:f": 0.25, f"{location}/other/mine.py:f": 0.75}}
    regions, config = REGIONS | {"encoder": location}, {"worker_model": location}
    card = write_card(tmp_path, regions, config, data_name=location, recipe=recipe, init_from=location)
    assert ": 0.25" in card.text and ": 0.75" in card.text
    assert "secret" not in card.content
    assert "Trained on: pets." in card.text


def test_users_text_stays_text(tmp_path):
    name = "<img src=x> [a](b) *my* | {{ 7 * 7 }}\n# pets"
    card = write_card(tmp_path, data_name=name, recipe={"note": "```\n<img src=x>"})
    page = MarkdownIt().render(card.text)
    assert "<img" not in page
    assert "&lt;img src=x&gt; [a](b) *my* | {{ 7 * 7 }} # pets" in page
    assert card.data.eval_results[0].dataset_name == name


def test_a_url_without_a_name_gives_no_password(tmp_path):
    assert "secret" not in write_card(tmp_path, data_name="https://me:secret@host").content


def test_credits_are_carried_on_from_base_to_base(tmp_path):
    first = write_card(tmp_path / "first", data_name="my_pets", init_from=dhpv.STARTER)
    assert "The run began from dhpv's starter checkpoint." in first.text
    assert dhpv.STARTER not in first.content
    edited = first.content.replace("apache-2.0", "cc-by-nc-4.0").replace("| part", "Photos by <b>Ann</b>.\n\n| part")
    (tmp_path / "first/README.md").write_text(edited)
    write_card(tmp_path / "second", data_name="birds", init_from=str(tmp_path / "first"))
    third = write_card(tmp_path / "third", init_from=str(tmp_path / "second"))

    credits = MarkdownIt().render(third.text).partition("<h2>Credits</h2>")[2].split("<li>")[1:]
    assert len(credits) == 3
    assert credits[0].startswith("second: Trained on: birds.")
    assert credits[1].startswith("first: Trained on: my_pets. Photos by &lt;b&gt;Ann&lt;/b&gt;.")
    assert "(Krause et al. 2017)" in credits[2] and "CC BY 4.0" in credits[2]
    assert (third.data.license, third.data.base_model) == ("cc-by-nc-4.0", None)


def test_a_model_that_training_did_not_change_says_so(tmp_path):
    text = write_card(tmp_path, init_from=dhpv.STARTER, unchanged=True).text
    assert "still the model that the run began from, dhpv's starter checkpoint." in text
    assert "Trained on: org/photos" not in text and "rewards stage" not in text


def test_a_pretrained_worker_is_the_base_model(tmp_path):
    config = {"worker_model": "org/vlm", "worker_revision": "def456"}
    card = write_card(tmp_path, REGIONS | {"boxes": "tokens"}, config, scores={"grounding": 0.5})
    assert card.data.base_model == "org/vlm"
    facts = ["org/vlm at revision def456", "Only LoRA adapters", "very likely seen COCO", "| Grounding | 50.00 |"]
    assert [fact for fact in facts if fact not in card.text] == []
    assert "boxes come from" not in card.text
