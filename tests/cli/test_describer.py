"""What the Describer says of each sentence and word."""

import pytest
import torch
from PIL import Image

from dhpv.processing.regions import Regions


def test_each_word_gets_its_own_value_and_each_sentence_its_own_attention(describer, monkeypatch, inputs_from, tensor):
    monkeypatch.setattr("dhpv.cli.describe.paragraph.LEAST_EXCESS", 0)  # a random Manager looks evenly
    model, processor = describer.model, describer.processor
    inputs = inputs_from(processor, images=Image.new("RGB", (8, 8), "red"), text="The dog's ball, red cat. Old man.")
    regions = Regions(inputs["region_features"][0].half().cpu(), inputs["region_boxes"][0].cpu())
    [paragraph] = describer.describe([regions], "The dog's ball, red cat. Old man.", explain=True, num_sentences=3)

    first, second, _ = paragraph.sentences
    assert (first.text, second.text) == ("The dog's ball, red cat.", "Old man.")
    assert " ".join(sentence.text for sentence in paragraph.sentences) == paragraph.text
    values = model.estimate_values(**inputs).word_values[0]  # of: the dog 's ball , red cat . old man .
    assert [*first.values, *second.values] == pytest.approx(values[[0, 2, 3, 5, 6, 8, 9]].tolist(), abs=1e-5)
    attentions = model.generate(**inputs, num_sentences=3, return_dict_in_generate=True).region_attentions[0]
    excess = (attentions - attentions.mean(0)).relu()
    shown = tensor([sentence.attention for sentence in paragraph.sentences])
    torch.testing.assert_close(shown, excess / excess.sum(1, keepdim=True), atol=1e-4, rtol=0)


def test_a_word_of_subwords_gets_the_value_of_its_last(confident, inputs_from):
    describer, _ = confident
    processor, opening = describer.processor, "The zebra is red."
    inputs = inputs_from(processor, images=Image.new("RGB", (8, 8), "red"), text=opening)
    regions = Regions(inputs["region_features"][0].half().cpu(), inputs["region_boxes"][0].cpu())
    [paragraph] = describer.describe([regions], opening, explain=True, num_sentences=2)
    lasts = [
        len(processor.encode_sentences([start])[0][0]) - 2 for start in ("The", "The zebra", "The zebra is", opening)
    ]
    assert lasts[1] > lasts[0] + 1
    values = describer.model.estimate_values(**inputs).word_values[0, lasts]
    assert paragraph.sentences[0].values == pytest.approx(values.tolist(), abs=1e-4)
