"""The pretrained Worker against transformers' own run of its base."""

import copy
import json
import shutil

import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file

from dhpv import DHPVProcessor
from dhpv.token_layout import FULL_STOP, PAD, RESERVED, sentence_mask, to_grid

TEXTS = ["The wall is red. It costs 3.5 pounds. A stripe", "A skateboarder jumps! Mr. Lee is on the left."]
SHORT = {"max_sentence_words": 3, "num_sentences": 3}
BASES = pytest.mark.parametrize("base", ["smolvlm", "llava"])


@pytest.fixture(scope="module")
def photos():
    pixels = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return [Image.fromarray(photo.numpy()) for photo in pixels]


def logits(model, features, ids):
    scene, grid = model.see(features), to_grid(ids)
    return torch.cat([every for _, every in model.worker(scene, model.plan(scene, grid)[1], grid[sentence_mask(grid)])])


def base_ids(model, ids):
    return torch.tensor(
        [model.config.dot_id if token == FULL_STOP else token - RESERVED for token in ids if token], device=model.device
    )


@BASES
@pytest.mark.parametrize("gradients", [False, True])
def test_untrained_it_has_the_logits_of_its_base(
    tiny_pretrained, tiny_bases, photos, base, gradients, inputs_from, device
):
    model, processor = tiny_pretrained(base, untrained=True)
    inputs = inputs_from(processor, photos[:2], TEXTS)
    with torch.set_grad_enabled(gradients):
        ours = logits(model, inputs["region_features"], inputs["input_ids"]).exp()
    ours[:, RESERVED + model.config.dot_id] += ours[:, FULL_STOP]

    theirs = hf.AutoModelForImageTextToText.from_pretrained(tiny_bases[base]).to(device)
    chat, expected = hf.AutoProcessor.from_pretrained(tiny_bases[base]), []
    chat.image_processor.do_image_splitting = False
    for photo, ids in zip(photos, inputs["input_ids"].tolist(), strict=False):
        prompt = chat(text="User:<image>Describe the photo.Assistant:", images=[photo], return_tensors="pt").to(device)
        answer = base_ids(model, ids)
        output = theirs(input_ids=torch.cat([prompt.input_ids[0], answer])[None], pixel_values=prompt.pixel_values)
        expected.append(output.logits[0, -len(answer) - 1 : -1])
    # The regions are stored as float16.
    torch.testing.assert_close(ours[:, RESERVED:].log(), torch.cat(expected).log_softmax(1), atol=0.01, rtol=0)


def test_loss_and_gradient_equal_one_plain_causal_pass(
    tiny_pretrained, tiny_bases, photos, inputs_from, tensor, device
):
    model, processor = tiny_pretrained()
    worker, inputs = model.worker, inputs_from(processor, photos[:2], TEXTS)
    base = hf.AutoModelForImageTextToText.from_pretrained(tiny_bases["smolvlm"]).to(device)
    decoder, weights = base.get_decoder(), {}
    for name, weight in decoder.named_parameters():
        if name.endswith("_proj.weight"):
            _, layer, _, projection, _ = name.split(".")
            adapter = worker.adapters[int(layer)][projection]
            weights[name] = weight + adapter.up @ adapter.down

    expected = 0
    for features, ids in zip(inputs["region_features"], inputs["input_ids"], strict=True):
        ids = ids[ids != PAD]
        topics = model.plan(model.see(features[None]), to_grid(ids[None]))[0].topics
        before, after = (decoder.embed_tokens(tensor(part)) for part in model.config.prompt_ids)
        text = torch.cat([after[-1:], decoder.embed_tokens(base_ids(model, ids.tolist()))[:-1]])
        text = text + worker.shifts(topics)[(ids == FULL_STOP).cumsum(0) - (ids == FULL_STOP).long()]
        line = {"inputs_embeds": torch.cat([before, features, after[:-1], text])[None]}
        states = torch.func.functional_call(decoder, weights, (), line).last_hidden_state[0, -len(ids) :]
        ends = (states @ worker.dot_gate / 4 + 4.6).sigmoid()
        shares = torch.where(ids == FULL_STOP, ends, torch.where(ids == RESERVED + model.config.dot_id, 1 - ends, 1))
        chances = base.lm_head(states).softmax(1).gather(1, base_ids(model, ids.tolist())[:, None])[:, 0]
        expected = expected + (chances * shares).log().sum()

    total = model(**inputs).word_log_probs.sum()
    learning = [*worker.parameters(), *model.manager.topic.parameters()]
    torch.testing.assert_close(total, expected)
    gradients = torch.autograd.grad(total, learning)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, learning), atol=2e-3, rtol=2e-3)
    assert all(gradient.any() for gradient in gradients)


@BASES
@pytest.mark.parametrize("abandoned", [0, 512])
@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"do_sample": True}, {"num_candidates": 3}])
def test_cached_decoding_equals_teacher_forcing(
    tiny_pretrained, photos, base, options, abandoned, monkeypatch, inputs_from, device
):
    monkeypatch.setattr("dhpv.worker_pretrained.ABANDONED_SLOTS", abandoned)
    model, processor = tiny_pretrained(base, has_value_network=True)
    inputs = inputs_from(processor, photos[:3], ["", "The wall is red.", ""])
    output = model.generate(**inputs, **SHORT, **options, return_dict_in_generate=True)
    forced = model(inputs["region_features"], input_ids=output.sequences).word_log_probs  # through peft, uncached
    torch.testing.assert_close(output.sentence_log_probs.sum(1), forced.sum(1), atol=1e-3, rtol=0)
    torch.testing.assert_close(output.worker_attentions.sum(2), torch.ones(3, 3, device=device))
    assert processor.decode(output.sequences[1]).startswith("The wall is red. ")


def test_greedy_words_are_the_likeliest_and_a_batch_changes_nothing(tiny_pretrained, photos, inputs_from):
    model, processor = tiny_pretrained()
    features = inputs_from(processor, photos)["region_features"]
    batch = model.generate(features, num_sentences=2, max_sentence_words=4)
    for photo, row in zip(features, batch, strict=True):
        row = row[row != PAD]
        assert model.generate(photo[None], num_sentences=2, max_sentence_words=4)[0].tolist() == row.tolist()
        first = logits(model, photo[None], row[None])[:4].masked_fill(model.worker.unwritten, -torch.inf)
        assert row[1:4].tolist() == first[1:].argmax(1).tolist()


def test_lengths_count_words_and_no_sentence_starts_inside_one(tiny_pretrained, photos, inputs_from):
    model, processor = tiny_pretrained()
    logits = 2.0 * model.worker.starts_word - 9 * model.worker.unwritten
    model.worker.output_layer = lambda: lambda states, _: logits.repeat(len(states), 1)
    torch.manual_seed(0)
    ids = model.generate(
        **inputs_from(processor, photos), do_sample=True, min_words=11, target_words=11, max_sentence_words=3
    )
    for paragraph in to_grid(ids).tolist():
        sentences = [[processor.tokens[token] for token in sentence if token] for sentence in paragraph if sentence[0]]
        counts = [sum(token.startswith(" ") for token in sentence) for sentence in sentences]
        assert max(counts) == 3 < max(map(len, sentences)) - 1
        assert sum(counts[:-1]) < 11 <= sum(counts)
        assert all(sentence[0].startswith(" ") for sentence in sentences)
    assert not model.worker.unwritten[ids].any()


def test_merged_weights_follow_the_adapters(tiny_pretrained, photos, inputs_from):
    model, processor = tiny_pretrained()
    inputs = inputs_from(processor, photos[:2], TEXTS)
    with torch.no_grad():
        before = model(**inputs).loss
    model.worker.adapters[1]["up_proj"].up.data += 1
    with torch.no_grad():
        after = copy.deepcopy(model)(**inputs).loss, model(**inputs).loss
    torch.testing.assert_close(after, (model(**inputs).loss,) * 2)
    assert abs(after[1] - before) > 0.01


@BASES
def test_a_checkpoint_holds_only_what_trains_and_names_its_base(
    tiny_pretrained, tiny_bases, photos, base, tmp_path, inputs_from, device
):
    model, processor = tiny_pretrained(base)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    parts = {name.split(".")[1] for name in load_file(tmp_path / "model.safetensors") if name.startswith("worker")}
    assert parts == {"adapters", "topic_projection", "dot_gate", "starts_word", "continues_word", "unwritten"}
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["worker_model"], len(config["worker_revision"])) == (str(tiny_bases[base]), 40)

    expected = processor.decode(model.generate(**inputs_from(processor, photos[0]), **SHORT)[0])
    for task, options in (("image-to-text", {}), ("image-text-to-text", {"text": ""})):
        pipe = hf.pipeline(task, model=str(tmp_path), device=device, trust_remote_code=task == "image-to-text")
        assert pipe(photos[0], **options, generate_kwargs=SHORT)[0]["generated_text"] == expected


def test_a_base_that_is_gone_gets_one_line(tiny_pretrained, tmp_path, device):
    model, _ = tiny_pretrained(worker_model=str(tmp_path / "gone"))
    with pytest.raises(
        OSError, match=r"^\S*gone, the base of this model, is not on disk and cannot be downloaded: .*$"
    ):
        model.generate(torch.zeros(1, 4, 16, device=device))


def test_an_unsupported_model_is_refused_by_name(tiny_encoder, tiny_bases, tiny_pretrained, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=f"{tiny_encoder}: the model type 'vit' is not supported"):
        DHPVProcessor.from_worker_model(str(tiny_encoder))
    other = shutil.copytree(tiny_bases["llava"], tmp_path / "other")
    (other / "config.json").write_text((other / "config.json").read_text().replace('"llama"', '"gemma"'))
    monkeypatch.setitem(tiny_bases, "other", other)
    with pytest.raises(ValueError, match="other: the decoder type 'gemma' is not supported"):
        tiny_pretrained("other")
