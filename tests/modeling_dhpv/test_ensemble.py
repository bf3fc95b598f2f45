import pytest
import torch
from PIL import Image

STOP = 3
OPTIONS = {"max_sentence_words": 4, "num_sentences": 3}


@pytest.fixture(scope="module")
def models(tiny_model):
    return [tiny_model(0), tiny_model(1, hidden_size=12, embedding_size=4), tiny_model(2)]


@pytest.fixture(scope="module")
def photos(device):
    return 2 * torch.randn(4, 4, 6, generator=torch.Generator().manual_seed(0)).to(device)


@torch.no_grad()
def plain_paragraph(models, photo, sentences):
    """Greedy decoding of the mean probabilities, by teacher forcing, until the mean chance of stopping is over half."""
    written, length, tokens = [], 0, range(STOP, 12)
    while written.count(STOP) < sentences:
        ids = torch.tensor([[*written, token] for token in tokens], device=photo.device)
        outputs = [model(photo.expand(len(ids), -1, -1), input_ids=ids) for model in models]
        chances = sum(output.word_log_probs[:, -1].exp() for output in outputs)
        chances[0] = -1 if length == 0 else 99 if length == 4 else chances[0]
        written.append(tokens[chances.argmax()])
        length = 0 if written[-1] == STOP else length + 1
        if not length and sum(output.stop_logits[0, -1].sigmoid() for output in outputs) > len(models) / 2:
            break
    return written


def test_it_writes_by_the_mean_of_its_models_probabilities(models, photos):
    ids = models[0].generate(photos, ensemble=models[1:], max_sentence_words=4, max_sentences=4)
    written = [row[row != 0].tolist() for row in ids]
    assert written == [plain_paragraph(models, photo, 4) for photo in photos]
    for model in models:
        assert written != [plain_paragraph([model], photo, 4) for photo in photos]


@pytest.mark.parametrize("search", [{"num_beams": 3}, {"num_candidates": 2}, {"do_sample": True}])
def test_copies_of_one_model_write_what_it_writes(models, photos, search, tensor):
    options, results = OPTIONS | search | {"input_ids": tensor([[7, STOP, 8]] * 4)}, []
    for others in ([], models[:1] * 2):
        torch.manual_seed(0)
        results.append(models[0].generate(photos, ensemble=others, **options))
    assert torch.equal(*results)


def test_pretrained_workers_join_too_and_keep_their_mode(tiny_pretrained, inputs_from):
    (model, processor), (untrained, _) = tiny_pretrained(), tiny_pretrained(untrained=True)
    inputs = inputs_from(processor, Image.new("RGB", (32, 32), "red"))
    together = model.generate(**inputs, ensemble=[untrained.train()], **OPTIONS)
    assert untrained.training and not model.training
    assert torch.equal(together, untrained.generate(**inputs, ensemble=[model], **OPTIONS))
    assert together.tolist() != untrained.generate(**inputs, **OPTIONS).tolist()


def test_what_cannot_join_is_refused(models, photos, tiny_model):
    for others, options, cause in [
        ([tiny_model(vocab_size=13)], {}, "model 1 of the ensemble has another vocabulary"),
        ([tiny_model(processor_fingerprint=5)], {}, "another vocabulary or other region features"),
        (["small"], {}, "item 1 is not one"),
        (models[1:], {"output_scores": True}, "output_scores cannot go with an ensemble"),
    ]:
        with pytest.raises(ValueError, match=cause):
            models[0].generate(photos, ensemble=others, **options)
