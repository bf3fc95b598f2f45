import json

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from dhpv.train.hub.model_card import write_model_card

REGIONS = {"encoder": "org/encoder", "revision": "abc123", "boxes": "pyramid"}


def write_card(folder, region_settings=REGIONS, **changes):
    (folder / "config.json").write_text(json.dumps({"vocab_size": 4037, "region_size": 2048}))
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
    card = write_card(tmp_path, REGIONS | {"encoder": location}, data_name=location, recipe=recipe)
    assert "secret" not in card.content
    assert "Trained on: pets." in card.text


def test_users_text_stays_text(tmp_path):
    name = "<img src=x> [a](b) *my* | {{ 7 * 7 }}\n# pets"
    card = write_card(tmp_path, data_name=name, recipe={"note": "```\n<img src=x>"})
    page = MarkdownIt().render(card.text)
    assert "<img" not in page
    assert "&lt;img src=x&gt; [a](b) *my* | {{ 7 * 7 }} # pets" in page
    assert card.data.eval_results[0].dataset_name == name
