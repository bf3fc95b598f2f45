import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers import TextStreamer

from dhpv import DHPVProcessor
from dhpv.processing.regions import RegionEncoder, Regions
from dhpv.processing.text import split_tokens

PARAGRAPHS = [
    "The man's TV is in London. I think I see a café, and the TV!",
    "A tv is on. Dogs see Mr. Lee. iPhones ring in Москва.",
]


@pytest.fixture(scope="module")
def processor():
    return DHPVProcessor.from_paragraphs(PARAGRAPHS, None, min_count=1)


def rewrite(processor, text):
    return processor.batch_decode(processor(text=text)["input_ids"], skip_special_tokens=True)


def test_vocabulary_is_reserved_tokens_then_words_by_count():
    text = ["b a c. B a. b d, d"]
    assert DHPVProcessor.from_paragraphs(text, None, 2).tokens == ["<pad>", "<bos>", "<unk>", ".", "b", "a", "d"]
    assert DHPVProcessor.from_paragraphs(text, None, 1, max_size=6).tokens[4:] == ["b", "a"]
    with pytest.raises(ValueError, match="No word occurs 4 times"):
        DHPVProcessor.from_paragraphs(text, None, 4)
    with pytest.raises(ValueError, match="no room"):
        DHPVProcessor.from_paragraphs(text, None, 1, max_size=4)


def test_ids_and_labels_are_flat_and_padded():
    processor = DHPVProcessor.from_paragraphs(["a a a b b!"], None, min_count=1)  # a = 4, b = 5, ! = 6
    assert processor.encode_sentences(["A b! B z", ""]) == [[[4, 5, 6, 3], [5, 2, 3]], []]
    inputs = processor(text=["A b! B z.", "a."])
    assert inputs["input_ids"].tolist() == [[4, 5, 6, 3, 5, 2, 3], [4, 3, 0, 0, 0, 0, 0]]
    assert inputs["labels"].tolist() == [[4, 5, 6, 3, 5, 2, 3], [4, 3, -100, -100, -100, -100, -100]]
    assert inputs["processor_fingerprint"].tolist() == [processor.fingerprint] * 2
    assert processor.batch_decode(inputs["labels"]) == ["A b! B <unk>.", "A."]
    assert processor.decode([4, 3, 0], skip_special_tokens=False) == "A. <pad>"
    assert processor(text="")["input_ids"].shape == (1, 0)
    assert isinstance(processor(text="a", return_tensors="np")["input_ids"], np.ndarray)


@pytest.mark.parametrize("text", ["A tv is on", "I see. A tv,", "I see Mr. Lee", 'I see "a tv"', "I see a tv \n"])
def test_an_unfinished_sentence_gets_no_full_stop(processor, text):
    closed = [index for sentence in processor.encode_sentences([text])[0] for index in sentence]
    assert processor(text=text)["input_ids"].tolist() == [closed[:-1]]
    for ending in (".", "!", '."', "… ", "。", ". ("):
        assert processor(text=text + ending)["input_ids"][0, -1] == 3


def test_truncation_and_padding_to_a_length(processor):
    texts = ["I see a TV.", "I."]
    assert rewrite(processor, texts) == texts
    cut = processor(text=texts, truncation=True, max_length=3)
    assert processor.batch_decode(cut["labels"]) == ["I see a", "I."]
    assert cut["attention_mask"].tolist() == [[1, 1, 1], [1, 1, 0]]
    assert processor(text=texts, truncation=False, max_length=3)["input_ids"].shape == (2, 5)
    assert processor(text=texts, padding="max_length", max_length=9)["labels"][:, 5:].tolist() == [[-100] * 4] * 2


def test_usual_spellings_are_restored(processor):
    assert rewrite(processor, "THE DOGS AND i see mr. lee's tv in london, IN москва. iphones ring.") == [
        "The dogs and I see Mr. Lee's TV in London, in Москва. iPhones ring."
    ]
    assert all(token == token.lower() for token in processor.tokenizer.get_vocab())


def test_an_unknown_word_stays_visible_and_typed_markers_are_only_text(processor):
    assert rewrite(processor, ["I see a zebra.", "I see <unk>."]) == ["I see a <unk>.", "I see <unk>."]
    assert not {0, 1} & set(processor(text="a <pad> <bos>")["input_ids"][0].tolist())


def test_punctuation_ids(processor):
    assert {processor.tokens[index] for index in processor.punctuation_ids} == {".", ",", "!", "'s"}


def test_growing_the_vocabulary_keeps_old_ids(processor):
    grown = processor.with_words_from(["A Zebra, a Zebra and a yak see the tv."], min_count=2)
    assert grown.tokens == [*processor.tokens, "Zebra"]
    assert grown.fingerprint != processor.fingerprint
    assert processor.with_words_from(["the tv"], min_count=1).fingerprint == processor.fingerprint


def test_fingerprint_tells_word_order_and_features_apart():
    fingerprints = {
        DHPVProcessor.from_paragraphs([text], region_settings, min_count=1).fingerprint
        for text in ("a a b", "a b b")
        for region_settings in (None, {"encoder": "org/one"}, {"encoder": "org/two"})
    }
    assert len(fingerprints) == 6
    assert all(0 <= fingerprint < 2**53 for fingerprint in fingerprints)


def test_saving_and_pickling_change_nothing(processor, tmp_path):
    processor.save_pretrained(tmp_path)
    for copy in (DHPVProcessor.from_pretrained(tmp_path), pickle.loads(pickle.dumps(processor))):
        assert copy.fingerprint == processor.fingerprint
        assert rewrite(copy, PARAGRAPHS[0]) == PARAGRAPHS[:1]
        assert copy.tokenizer("The man’s TV.")["input_ids"] == processor.encode_sentences(["The man's TV"])[0][0]


def test_a_loaded_processor_does_not_save_where_it_came_from(processor, tmp_path):
    processor.save_pretrained(tmp_path / "first")
    DHPVProcessor.from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    assert [path.name for path in (tmp_path / "second").iterdir() if str(tmp_path).encode() in path.read_bytes()] == []


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(text=st.text(alphabet="aISsmrtv .!,'’\"“(-3:é東\u0301\n", max_size=30))
def test_the_saved_tokenizer_splits_words_as_the_processor_does(processor, text):
    backend = processor.tokenizer.backend_tokenizer
    pieces = backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))
    assert [piece for piece, _ in pieces] == [token.lower() for token in split_tokens(text)]


def test_a_text_streamer_prints_the_paragraph(processor, capsys):
    streamer = TextStreamer(processor)
    for token_id in processor(text=PARAGRAPHS[0])["input_ids"][0]:
        streamer.put(token_id[None])
    streamer.end()
    assert capsys.readouterr().out == PARAGRAPHS[0] + "\n"


def test_photos_become_the_encoders_regions(tiny_encoder):
    encoder = RegionEncoder(tiny_encoder)
    processor = DHPVProcessor.from_paragraphs(PARAGRAPHS, encoder.settings, min_count=1)
    photos = [Image.new("RGB", (40, 30), colour) for colour in ("red", "blue")]
    inputs, expected = processor(images=photos, text=PARAGRAPHS), encoder.encode(photos)
    assert set(inputs) == set(processor.model_input_names)
    assert inputs["region_features"].dtype == torch.float32
    assert torch.equal(inputs["region_features"], expected.region_features.float())
    assert torch.equal(inputs["region_boxes"], expected.region_boxes)
    assert inputs["region_mask"].tolist() == [[True] * 50] * 2
    assert torch.equal(processor(images=photos[1])["region_features"][0], inputs["region_features"][1])
    for images in (expected, [next(encoder.encode_each(photos)), photos[1]]):
        assert torch.equal(processor(images=images)["region_features"], inputs["region_features"])


def test_computed_regions_are_padded_and_need_no_encoder(processor):
    one, two = (Regions(torch.full((count, 3), count).half(), torch.ones(count, 4)) for count in (1, 2))
    inputs = processor(images=[one, two])
    assert inputs["region_features"].tolist() == [[[1] * 3, [0] * 3], [[2] * 3] * 2]
    assert inputs["region_mask"].tolist() == [[True, False], [True, True]]
    assert processor(images=two)["region_boxes"].shape == (1, 2, 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "at least one"),
        ({"images": "photo.jpg"}, "imported region features"),
        ({"images": ["a.jpg", "b.jpg"], "text": "One."}, "one text for each photo"),
        ({"text": "One.", "padding": "max_length"}, "padding"),
    ],
)
def test_what_cannot_be_done_is_refused(processor, arguments, message):
    with pytest.raises(ValueError, match=message):
        processor(**arguments)


def test_ids_from_another_vocabulary_are_refused(processor):
    with pytest.raises(ValueError, match="not from this processor"):
        processor.decode([4, len(processor.tokens)])
