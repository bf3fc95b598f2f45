import json
import tomllib
from pathlib import Path

import pytest
import torch
from huggingface_hub.errors import StrictDataclassError
from torch.nn import functional
from transformers import AutoModel

import dhpv
from dhpv import DHPVConfig

IDS = torch.tensor([[4, 5, 4, 3, 6, 3, 0, 0, 0], [7, 3, 8, 8, 9, 3, 7, 8, 3]])
LABELS = IDS.masked_fill(IDS == 0, -100)
PAPER = {"word_attention_heads": 0, "coverage": False, "tie_word_embeddings": False, "embedding_size": 8}


@pytest.fixture
def photos(device):
    return torch.randn(2, 5, 6, generator=torch.Generator().manual_seed(1)).to(device)


@pytest.fixture
def ids(device):
    return IDS.to(device)


@pytest.fixture
def labels(device):
    return LABELS.to(device)


def plain_lstm(lstm, gates, state):
    write, keep, show, candidate = (gates + lstm.recurrent(state[0])).chunk(4)
    cell = keep.sigmoid() * state[1] + write.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def plain_loss(model, photo, sentences):
    """Eq. 1-6 and 17 for one photo, word by word."""
    manager, worker = model.manager, model.worker
    zeros = (photo.new_zeros(8), photo.new_zeros(8))
    regions = manager.region_projection(photo)
    attention_state, manager_state, previous = zeros, zeros, photo.new_zeros(model.config.embedding_size)
    loss, written = 0, []
    for index, sentence in enumerate(sentences):
        gates = manager.attention_gates(torch.cat([previous, regions.mean(0)]))
        attention_state = plain_lstm(manager.attention_lstm, gates, attention_state)
        match = (manager.region_key(regions) + manager.region_query(attention_state[0])).tanh()
        attended = manager.region_score(match)[:, 0].softmax(0) @ regions
        gates = manager.manager_gates(torch.cat([attended, attention_state[0]]))
        manager_state = plain_lstm(manager.manager_lstm, gates, manager_state)
        stop = manager.stop(manager_state[0]).sigmoid()[0]
        loss -= 5 * (stop if index == len(sentences) - 1 else 1 - stop).log()

        state, topic, table = zeros, manager.topic(manager_state[0]), worker.embedding.weight
        for place, word in enumerate(sentence):
            embedding = table[sentence[place - 1] if place else 1] * len(previous) ** 0.5
            state = plain_lstm(worker.lstm, worker.topic_gates(topic) + worker.embedding_gates(embedding), state)
            seen = [state[0]]
            if worker.heads:
                for query, part in zip(worker.region_query(state[0]).chunk(2), regions.chunk(2, 1), strict=True):
                    seen.append((part @ query / 2).softmax(0) @ part)
            logits = worker.output(worker.readout(torch.cat(seen)))
            if worker.coverage:
                uses = [[written.count(token), sentence[:place].count(token)] for token in range(12)]
                logits = logits + (photo.new_tensor(uses) * worker.coverage(table)).sum(1)
            loss -= logits.log_softmax(0)[word]
            written.append(word)
        previous = functional.layer_norm(table[sentence].mean(0), previous.shape)
    return loss


@pytest.mark.parametrize("architecture", [{}, PAPER], ids=["default", "paper"])
def test_loss_and_gradient_equal_a_plain_reading_of_the_equations(
    tiny_model, architecture, monkeypatch, photos, ids, labels
):
    monkeypatch.setattr("dhpv.worker_lstm.LSTMWorker.words_per_chunk", 4)
    model = tiny_model(**architecture)
    paragraphs = [[[4, 5, 4, 3], [6, 3]], [[7, 3], [8, 8, 9, 3], [7, 8, 3]]]
    expected = sum(plain_loss(model, *pair) for pair in zip(photos, paragraphs, strict=True)) / 2
    loss = model(photos, input_ids=ids, labels=labels).loss

    policy = [*model.manager.parameters(), *model.worker.parameters()]
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        torch.autograd.grad(loss, policy), torch.autograd.grad(expected, policy), atol=1e-4, rtol=1e-4
    )


def test_values_equal_a_plain_reading_of_the_equations(tiny_model, photos, ids):
    model = tiny_model()
    network = model.value_network

    def read(part, inputs):
        photo = part.photo(photos[1].mean(0))
        state = plain_lstm(part.lstm, part.photo_gates(photo), (photo.new_zeros(7), photo.new_zeros(7)))
        values = []
        for vector in inputs:
            state = plain_lstm(part.lstm, part.input_gates(vector), state)
            values.append(0.1 * part.head(torch.cat([state[0], state[0] * photo])))
        return state[0], torch.cat(values)

    sentences = [read(network.words, network.embedding(words) * 6**0.5) for words in ids[1].split([2, 4, 3])]
    output = model.estimate_values(photos, input_ids=ids)
    torch.testing.assert_close(output.word_values[1], torch.cat([values for _, values in sentences]))
    torch.testing.assert_close(output.sentence_values[1], read(network.sentences, [end for end, _ in sentences])[1])
    assert output.sentence_mask.tolist() == [[True, True, False], [True, True, True]]


def test_similarity_of_a_sentence_does_not_depend_on_its_paragraph(tiny_model, photos, ids):
    model = tiny_model()
    alone = model.similarity(photos[1:], input_ids=ids[1:, 2:6])
    torch.testing.assert_close(model.similarity(photos, input_ids=ids)[1, 1], alone[0, 0])


def test_padded_regions_change_nothing(tiny_model, photos, ids, labels, device):
    model = tiny_model()
    padded = {
        "region_features": torch.cat([photos, photos.new_full((2, 3, 6), torch.nan)], dim=1),
        "region_mask": (torch.arange(8, device=device) < 5).expand(2, -1),
    }
    torch.testing.assert_close(model(**padded, labels=labels).loss, model(photos, labels=labels).loss)
    torch.testing.assert_close(
        model.estimate_values(**padded, input_ids=ids), model.estimate_values(photos, input_ids=ids)
    )
    assert torch.equal(model.generate(**padded), model.generate(photos))


def test_text_may_be_padded_on_either_side(tiny_model, photos, ids):
    model, left = tiny_model(), torch.stack([ids[0].roll(3), ids[1]])
    expected = model(photos, input_ids=ids).word_log_probs[0].roll(3)
    torch.testing.assert_close(model(photos, input_ids=left).word_log_probs[0], expected)


def test_ignored_labels_leave_the_loss(tiny_model, photos, ids, labels):
    model, fewer = tiny_model(), labels.clone()
    fewer[0, 1] = -100
    whole = model(photos, input_ids=ids, labels=labels)
    expected = whole.loss + whole.word_log_probs[0, 1] / 2
    torch.testing.assert_close(model(photos, input_ids=ids, labels=fewer).loss, expected)


@pytest.fixture(params=["lstm", "pretrained"])
def either(request, tiny_model, tiny_pretrained, device):
    """A model with value networks, and two photos."""
    model = tiny_model() if request.param == "lstm" else tiny_pretrained(has_value_network=True)[0]
    return model, torch.randn(2, 4, model.config.region_size).to(device)


def test_logits_give_the_words_loss_and_its_gradients(either, tensor):
    model, photos = either
    ids = tensor([[5, 6, 3, 7, 3], [0, 0, 8, 9, 3]])
    labels = ids.masked_fill(ids == 0, -100)
    output = model(photos, labels=labels)
    own = torch.nn.functional.cross_entropy(output.logits.transpose(1, 2), labels, reduction="none")
    torch.testing.assert_close(own, -output.word_log_probs)
    weights = list(model.worker.parameters())
    gradients = [torch.autograd.grad(part.sum(), weights, retain_graph=True) for part in (own, -output.word_log_probs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(model(photos, labels=labels, return_dict=False)[:2], (output.loss, output.logits))
    assert model.train()(photos, labels=labels).logits is None
    assert model(photos, labels=labels, output_logits=True).logits.shape == output.logits.shape


def test_masked_tokens_are_padding_and_an_open_sentence_is_closed(either, tensor):
    model, photos = either
    closed = tensor([[5, 6, 3, 7, 3], [8, 9, 3, 0, 0]])
    ids, mask = tensor([[5, 6, 3, 7], [8, 9, 5, 5]]), tensor([[1, 1, 1, 1], [1, 1, 0, 0]])
    output, expected = model(photos, input_ids=ids, attention_mask=mask, labels=ids), model(photos, labels=closed)
    torch.testing.assert_close(output.loss, expected.loss)
    torch.testing.assert_close(output.word_log_probs, expected.word_log_probs[:, :4] * mask)
    values = model.estimate_values(photos, input_ids=ids, attention_mask=mask)
    torch.testing.assert_close(values.sentence_values, model.estimate_values(photos, input_ids=closed).sentence_values)
    assert values.word_values.shape == ids.shape


def test_resizing_is_refused_before_anything_changes(either, labels):
    model, photos = either
    size, before = model.config.vocab_size, model(photos, labels=labels).loss
    for arguments in ((size + 1,), (size - 1,), (None, 1024)):
        with pytest.raises(ValueError, match="cannot be resized"):
            model.resize_token_embeddings(*arguments)
    assert model.resize_token_embeddings(size) is model.get_input_embeddings()
    assert (model.config.vocab_size, model(photos, labels=labels).loss) == (size, before)


def test_all_linear_leaves_no_adapter_untrained(either, labels):
    from peft import LoraConfig, get_peft_model

    model, photos = either
    adapted = get_peft_model(model, LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False))
    loss = adapted(photos, labels=labels).loss
    loss.backward()
    learning = {name: weight.grad for name, weight in adapted.named_parameters() if weight.requires_grad}
    assert len(learning) >= 18
    assert [name for name, gradient in learning.items() if gradient is None or not gradient.any()] == []
    written = adapted.generate(photos, num_sentences=2, max_sentence_words=3)
    merged = adapted.merge_and_unload()
    torch.testing.assert_close(merged(photos, labels=labels).loss, loss)
    assert merged.generate(photos, num_sentences=2, max_sentence_words=3).equal(written)


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert dhpv.__version__ == project["version"]


def test_a_tiny_model_memorises_distinct_paragraphs_for_distinct_photos(tiny_model, photos, ids, labels):
    model = tiny_model(hidden_size=16)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(80):
        optimizer.zero_grad()
        model(photos, labels=labels).loss.backward()
        optimizer.step()
    assert torch.equal(model.generate(photos), ids)


@pytest.mark.parametrize("architecture", [{}, PAPER], ids=["default", "paper"])
def test_save_and_load_change_no_output(tiny_model, tmp_path, architecture, photos, ids, labels, load_model):
    model = tiny_model(**architecture)
    model.standardizer.fit(photos.flatten(0, 1))
    model.generation_config.min_words = 9
    model.save_pretrained(tmp_path)
    loaded = load_model(tmp_path)

    assert torch.equal(loaded(photos, labels=labels).loss, model(photos, labels=labels).loss)
    torch.testing.assert_close(
        loaded.estimate_values(photos, input_ids=ids), model.estimate_values(photos, input_ids=ids)
    )
    assert torch.equal(loaded.generate(photos), model.generate(photos))
    assert loaded.generation_config.min_words == 9
    assert (loaded.worker.output.weight is loaded.worker.embedding.weight) == (not architecture)


def test_a_checkpoint_of_a_later_format_is_refused(tiny_model, tmp_path):
    tiny_model().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"format_version": config["format_version"] + 1}))
    with pytest.raises(StrictDataclassError, match="upgrade dhpv"):
        AutoModel.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "setting", [{"hidden_size": 0}, {"hidden_size": "8"}, {"dropout": 1}, {"word_attention_heads": 7}]
)
def test_impossible_configs_are_refused(setting):
    with pytest.raises(StrictDataclassError, match=next(iter(setting))):
        DHPVConfig(**setting)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"region_features": torch.zeros(2, 5, 7)}, r"must be \(photos, regions, 6\)"),
        ({"region_mask": torch.zeros(2, 5)}, "without any region"),
        ({"input_ids": IDS * torch.tensor([[1], [0]])}, "not empty"),
        ({"labels": LABELS.roll(1, 1)}, "unshifted"),
        ({"processor_fingerprint": torch.tensor([8, 8])}, "another vocabulary"),
    ],
)
def test_wrong_inputs_are_named(tiny_model, inputs, message, photos, ids, device):
    inputs = {name: value.to(device) for name, value in inputs.items()}
    with pytest.raises(ValueError, match=message):
        tiny_model(processor_fingerprint=7)(**{"region_features": photos, "input_ids": ids} | inputs)


def test_a_checkpoint_without_value_networks_says_so(tiny_model, photos, ids):
    with pytest.raises(ValueError, match="--stages value_networks"):
        tiny_model(has_value_network=False).estimate_values(photos, input_ids=ids)


@pytest.mark.parametrize("how", ["autocast", "weights"])
def test_bfloat16_comes_close_to_float32(tiny_model, how, photos, labels, device):
    model = tiny_model()
    expected = model(photos, labels=labels).loss
    with torch.autocast(device.type, torch.bfloat16, enabled=how == "autocast"):
        loss = (model if how == "autocast" else model.bfloat16())(photos, labels=labels).loss
        assert (model.generate(photos, num_candidates=2) == 3).any(1).all()
    loss.backward()
    torch.testing.assert_close(loss.float(), expected, rtol=0.05, atol=0)
