"""Every Python example in the README and the manual runs, and gives what its page says.

A page's examples share one namespace, in their order. Their `photo.jpg` is a blue wall with a white stripe.
"""

import re
from pathlib import Path

import pytest
import torch

from dhpv.processing.text import sentence_texts

ROOT = Path(__file__).parents[1]


def about_the_photo(paragraph):
    return "blue" in paragraph and paragraph[0].isupper() and paragraph.endswith(".")


def check_first_paragraph(names, printed):
    [paragraph] = printed
    assert about_the_photo(paragraph)


def check_data(names, printed):
    [line] = printed
    colour, side = re.fullmatch(r"([a-z]+)_([a-z]+) \(48, 48\) \[.*\]", line).groups()
    assert f"The wall is {colour}. A white stripe is on the {side}." in line
    [row] = names["data"]["train"]
    assert (row["image_id"], row["image"].size) == ("photo", (48, 48))


def check_features(names, printed):
    assert "google/siglip2-base-patch16-224" in printed[0]
    assert [0, 0, 1, 1] in names["boxes"][0].tolist()
    photos = [row["image"] for row in names["dataset"]]
    assert torch.equal(names["batch"]["region_features"], names["encoder"].encode(photos).region_features.float())


def check_generation(names, printed):
    text = "\n".join(printed)
    paragraph, confidences = re.match(r"\[['\"](.*?)['\"]\] tensor\(\[\[(.*?)\]\]", text, re.DOTALL).groups()
    assert about_the_photo(paragraph)
    assert [0 < float(chance) < 1 for chance in confidences.split(",")] == [True] * len(sentence_texts(paragraph))
    [opened] = [line for line in printed if line.startswith("This is a photo of a wall. The wall is ")]
    assert len(sentence_texts(opened)) == 3
    assert any(torch.equal(box, names["first_sentence_looked_at"]) for box in names["inputs"]["region_boxes"][0])
    values = names["values"]
    assert values.sentence_values.shape == (1, 2) and (values.sentence_values < 0).all()  # there is no zebra
    assert values.confidences is None
    assert names["trainer"].state.global_step == 1
    assert len(sentence_texts(printed[-1][2:-2])) == 2


def check_hub(names, printed):
    whole, three_sentences, from_a_chat = printed
    assert len(sentence_texts(whole)) > len(sentence_texts(three_sentences)) == 3
    assert from_a_chat == whole
    assert names["both"] == [[{"generated_text": three_sentences}]] * 2
    assert names["opened"][0]["generated_text"].startswith("The wall is ")


def check_scoring(names, printed):
    overall = names["overall"]
    assert overall["bleu_1"] == pytest.approx(16 / 18 * torch.e ** (1 - 22 / 18))  # all words but "lie" and "is"
    assert names["first"] == pytest.approx({"cider": names["each"][0]})
    assert names["each"].mean() == pytest.approx(overall["cider"])
    assert 0 < names["lead"]["bleu_1"][0] < names["lead"]["bleu_1"][1]
    assert names["statistics"]["mean_length"] == 6
    assert names["invented"] == pytest.approx({"chair_s": 1 / 2, "chair_i": 1 / 3, "object_recall": 2 / 3})
    assert names["combined"].items() >= overall.items()
    assert names["cider"][0] > names["cider"][1] > 0
    assert names["bleu"][1, 0] / names["bleu"][0, 0] == pytest.approx(2 / 3)  # no reference has an okapi
    assert names["rouge_l"][0] > names["rouge_l"][1] > 0


def check_training(names, printed):
    assert names["mentions"](["a cat", "no"], [["A cat"], ["A cat"]]) == [1, 0]


CHECKS = {
    "README.md": check_first_paragraph,
    "docs/data.md": check_data,
    "docs/features.md": check_features,
    "docs/generation.md": check_generation,
    "docs/hub.md": check_hub,
    "docs/scoring.md": check_scoring,
    "docs/training.md": check_training,
    "docs/using.md": check_first_paragraph,
}


@pytest.mark.parametrize("page", CHECKS)
def test_examples_give_what_their_page_says(page, run_examples, capsys):
    names = run_examples(ROOT / page)
    CHECKS[page](names, capsys.readouterr().out.splitlines())


def test_every_page_with_examples_is_checked():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    with_examples = {page.relative_to(ROOT).as_posix() for page in pages if b"```py" in page.read_bytes()}
    assert with_examples == {*CHECKS, "docs/finetuning.md"}  # that page uploads, so tests/hub runs it


def test_examples_are_found_also_inside_lists(run_examples, tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```sh\nmake\n```\n\n- Then:\n\n  ```python\n  import sys\n  x = sys._getframe().f_lineno\n  ```\n")
    assert run_examples(page)["x"] == 9
