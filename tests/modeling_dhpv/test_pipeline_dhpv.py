from functools import partial

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from transformers import AutoProcessor

from dhpv import DHPVProcessor
from dhpv.pipeline_dhpv import DHPVPipeline


@pytest.fixture(scope="module")
def photos(photo_folder):
    return [str(path) for path in sorted(photo_folder.glob("*.png"))[:12:4]]


@pytest.fixture(scope="module")
def checkpoint(tiny_checkpoint, photos, tmp_path_factory, load_model, inputs_from):
    """Trained a little, so that the photos get different paragraphs."""
    model, processor = load_model(tiny_checkpoint), AutoProcessor.from_pretrained(tiny_checkpoint)
    inputs = inputs_from(processor, images=photos, text=["Blue.", "Green.", "Red."])
    model.standardizer.fit(inputs["region_features"].flatten(0, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    for _ in range(40):
        optimizer.zero_grad()
        model(**inputs).loss.backward()
        optimizer.step()
    folder = tmp_path_factory.mktemp("checkpoint")
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def pipeline(device):
    return partial(transformers.pipeline, device=device)


@pytest.fixture(scope="module")
def pipe(checkpoint, pipeline):
    return pipeline("image-to-text", model=checkpoint, pipeline_class=DHPVPipeline, local_files_only=True)


@pytest.fixture(scope="module")
def directly(checkpoint, load_model, inputs_from):
    model, processor = load_model(checkpoint), AutoProcessor.from_pretrained(checkpoint)
    return lambda photo, text=None, **options: processor.batch_decode(
        model.generate(**inputs_from(processor, images=photo, text=text), **options)
    )


@pytest.fixture(scope="module")
def word(pipe):
    return next(token for token in pipe.processor.tokens if token.isalpha() and token.islower())


def texts(results):
    return [result["generated_text"] for result in results]


def test_one_photo_a_batch_and_a_stream_equal_generate(pipe, photos, directly):
    expected = [directly(photo) for photo in photos]
    assert expected == [["Blue."], ["Green."], ["Red."]]
    assert texts(pipe(photos[0])) == expected[0]
    assert [texts(results) for results in pipe(photos, batch_size=2)] == expected
    assert [texts(results) for results in pipe(photo for photo in photos)] == expected


def test_a_list_is_written_in_batches_unless_the_user_says_otherwise(pipe, photos, directly, word, monkeypatch):
    sizes, generate = [], pipe.model.generate

    def counting(**inputs):
        sizes.append(len(inputs["region_features"]))
        return generate(**inputs)

    monkeypatch.setattr(pipe.model, "generate", counting)
    openings = ["", f"{word} {word}. {word}", word]
    expected = [directly(photo, opening) for photo, opening in zip(photos, openings, strict=True)]
    assert [texts(results) for results in pipe(photos * 6, text=openings * 6)] == expected * 6
    assert sizes == [16, 2]
    pipe(photos, batch_size=2)
    pipe(photos, generate_kwargs={"streamer": transformers.TextIteratorStreamer(pipe.processor)})
    next(iter(pipe(photo for photo in photos)))
    assert sizes[2:] == [2, 1, 1, 1, 1, 1]


def test_several_paragraphs_stay_with_their_photo(pipe, photos, directly):
    options = {"num_beams": 3, "num_return_sequences": 2, "num_sentences": 2}
    expected = [directly(photo, **options) for photo in photos]
    assert [texts(results) for results in pipe(photos, batch_size=2, **options)] == expected
    assert texts(pipe(photos[0], generate_kwargs=options)) == expected[0]


def test_a_prompt_opens_the_paragraph(pipe, photos, directly, word):
    [paragraph] = texts(pipe(photos[0], prompt=f"{word} xylophone.", num_sentences=2))
    assert paragraph.startswith(f"{word.capitalize()} <unk>. ")
    assert [paragraph] == directly(photos[0], f"{word} xylophone.", num_sentences=2)


@pytest.mark.parametrize("option", ["penalty_alpha", "return_dict_in_generate"])
def test_an_option_that_cannot_be_honoured_raises(pipe, photos, option):
    with pytest.raises(ValueError, match=option):
        pipe(photos[0], **{option: True})


def test_a_saved_pipeline_is_a_whole_checkpoint(pipe, photos, tmp_path, pipeline):
    pipe.save_pretrained(tmp_path)
    copy = pipeline("image-to-text", model=tmp_path, pipeline_class=DHPVPipeline, num_sentences=1)
    assert copy(photos[0]) == pipe(photos[0], num_sentences=1)


def test_bfloat16(checkpoint, photos, pipeline):
    pipe = pipeline("image-to-text", model=checkpoint, pipeline_class=DHPVPipeline, dtype=torch.bfloat16)
    assert texts(pipe(photos[0], num_sentences=2))[0].count(".") == 2


def test_the_built_in_pipeline_batches_openings_of_any_length(checkpoint, photos, directly, word, pipeline):
    pipe = pipeline("image-text-to-text", model=checkpoint)
    openings = ["", f"{word.capitalize()}.", f"{word.capitalize()} {word} {word}."]
    options = {"generate_kwargs": {"num_sentences": 2}}
    expected = [directly(photo, opening, num_sentences=2) for photo, opening in zip(photos, openings, strict=True)]
    rows = ({"images": photo, "text": opening} for photo, opening in zip(photos, openings, strict=True))
    assert texts(pipe(photos[0], text="", **options)) == expected[0]
    assert [[text] for text in texts(pipe(photos, text=openings, **options))] == expected
    assert [texts(results) for results in pipe(rows, batch_size=3, **options)] == expected


def chat(photo, opening=None):
    question = {"role": "user", "content": [{"type": "image", "url": photo}, {"type": "text", "text": "Describe it."}]}
    return [question, {"role": "assistant", "content": opening}] if opening else [question]


@pytest.mark.parametrize("worker", ["lstm", "pretrained"])
def test_both_pipelines_take_images_and_chats(
    worker, tiny_checkpoint, tiny_pretrained, photos, tmp_path, pipeline, inputs_from
):
    folder = tiny_checkpoint if worker == "lstm" else tmp_path
    for part in () if worker == "lstm" else tiny_pretrained():
        part.save_pretrained(folder)
    ours = pipeline("image-to-text", model=folder, pipeline_class=DHPVPipeline)
    built_in, processor = pipeline("image-text-to-text", model=folder), ours.processor
    options = {"generate_kwargs": {"num_sentences": 1, "max_sentence_words": 5, "bad_words_ids": [[3]]}}
    openings = ["The wall is", "", "A"]
    expected = processor.batch_decode(
        ours.model.generate(**inputs_from(processor, photos, openings), **options["generate_kwargs"])
    )
    assert expected[0].startswith("The wall is") and expected[0][11] != "."
    chats = list(map(chat, photos, openings))

    arrays = np.stack([Image.open(photo) for photo in photos])
    assert [texts(each)[0] for each in ours(images=arrays, text=openings, batch_size=3, **options)] == expected
    assert [texts(each)[0] for each in ours(chats, batch_size=2, **options)] == expected
    assert texts(ours(images=photos[1], **options)) == texts(ours(text=chats[1], **options)) == expected[1:2]
    assert texts(built_in(images=photos, text=openings, **options)) == expected
    answers = [texts(each)[0][-1] for each in built_in(text=chats, batch_size=3, **options)]
    assert answers == [{"role": "assistant", "content": paragraph} for paragraph in expected]
    assert processor.apply_chat_template(chats) == openings
    with pytest.raises(ValueError, match='also gets text=""'):
        built_in(photos[0])


@pytest.mark.parametrize("difference", ["vocabulary", "features"])
def test_another_checkpoints_processor_is_refused(pipe, photos, difference):
    own = pipe.processor
    if difference == "vocabulary":
        foreign = own.with_words_from(["xylophone"], min_count=1)
    else:
        foreign = DHPVProcessor(own.tokenizer, own.region_settings | {"detector_size": 64})
    with pytest.raises(ValueError, match="another vocabulary or other region features"):
        DHPVPipeline(model=pipe.model, processor=foreign, device=pipe.device)(photos[0])
