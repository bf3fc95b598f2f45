"""docs/finetuning.md, from a folder to a shared model. The small checkpoint stands in for the starter."""

import re
from pathlib import Path

import pytest
from PIL import Image

import dhpv


@pytest.fixture
def vision_network_on_disk():
    """Before the stand-in takes the Hub's place."""
    dhpv.DHPVProcessor.from_pretrained(dhpv.SMALL)(Image.new("RGB", (8, 8)))


def test_the_page_ends_with_a_shared_model_in_the_users_style(vision_network_on_disk, hub, run_examples, monkeypatch):
    monkeypatch.setattr(dhpv, "STARTER", dhpv.SMALL)
    names = run_examples(Path(__file__).parents[2] / "docs/finetuning.md")

    assert names["run"].improved
    assert re.fullmatch(
        r"The wall is blue\. A white stripe is on the \w+\. It's a blue wall, with a stripe\.", names["paragraph"]
    )
    assert names["scores"]["rouge_l"] > 0.8
    files = hub.repositories["org/mine"].files()
    assert files["model.safetensors"] == Path("runs/mine/model.safetensors").read_bytes()
    assert b"Trained on: photos" in files["README.md"]
