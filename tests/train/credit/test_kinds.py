"""Sampled estimates against exact enumeration, on a vocabulary of two words."""

from itertools import product
from types import SimpleNamespace

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from dhpv.sentence_search import Drafts
from dhpv.token_layout import to_grid
from dhpv.train.credit import kinds as credit
from dhpv.train.credit.rollouts import prefix_values
from dhpv.train.data.examples import Batch
from dhpv.train.recipe_files import load_recipe
from dhpv.train.stages.policy import Rewards

STOP, TEMPERATURE, PENALTY = 3, 1.6, 0.8
SENTENCES = [[*words, STOP] for count in (1, 2) for words in product((4, 5), repeat=count)]
PHOTO = torch.randn(1, 4, 16, generator=torch.Generator().manual_seed(0))


def f(row):
    """A reward in which each word, its place and its neighbour all matter."""
    words = [token for token in row if token > STOP]
    return words.count(4) - 0.7 * sum(map(int.__eq__, words, words[1:])) + 0.5 * (words[-1:] == [5])


def metric(ids, targets, judged=None):
    return torch.tensor([f(row) for row in ids.tolist()], device=ids.device)


def padded(rows):
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)


def make_stage(model, kind, sentences=2, samples=2):
    model.generation_config = GenerationConfig(num_sentences=sentences, max_sentence_words=2, repeat_penalty=PENALTY)
    settings = {"turns": f"{{both: {kind}}}", "samples": samples, "temperature": TEMPERATURE, "cross_entropy_weight": 0}
    settings["photos_per_pass"] = 700
    recipe = load_recipe("small", [f"rewards.{key}={value}" for key, value in (settings | {"rollouts": 2}).items()])
    stage = Rewards(model.eval(), SimpleNamespace(recipe=recipe))
    stage.metric = metric
    return stage


def batch(model, photos=1):
    rows, mask = torch.zeros(photos, dtype=torch.long), torch.ones(photos, 4, dtype=torch.bool)
    return Batch(PHOTO.expand(photos, -1, -1), mask, rows[:, None], rows).to(model.device)


def probability(model, before, words, current=()):
    """π(words | before, current), from the model's teacher forcing and the decoding rules applied by hand."""
    total, current = 1, list(current)
    for word in words:
        allowed = [STOP] if len(current) == 2 else [4, 5, STOP] if current else [4, 5]
        ids = torch.tensor([[*before, *current, token] for token in allowed], device=model.device)
        logits = model(PHOTO.to(model.device).expand(len(ids), -1, -1), input_ids=ids).word_log_probs[:, -1]
        logits = logits - PENALTY * logits.new_tensor([current.count(token) for token in allowed])
        total = total * (logits / TEMPERATURE).softmax(0)[allowed.index(word)]
        current.append(word)
    return total


def gradient(model, objective):
    policy = [*model.manager.parameters(), *model.worker.parameters()]
    return torch.cat([part.flatten() for part in torch.autograd.grad(objective, policy, materialize_grads=True)])


def assert_sampled_gradient(stage, objective, photos):
    torch.manual_seed(0)
    loss = sum(part.value * part.photos / photos for part in stage.losses(batch(stage.model, photos), 0))
    exact, sampled = gradient(stage.model, objective), gradient(stage.model, -loss)
    assert (sampled - exact).norm() < 0.08 * exact.norm()


@pytest.fixture(params=["lstm", "pretrained"])
def model(request, tiny_model, tiny_pretrained, monkeypatch):
    if request.param == "lstm":
        model = tiny_model(vocab_size=6, region_size=16)
        model.worker.readout.weight.data /= 3  # so that every paragraph gets sampled
        return model
    model, _ = tiny_pretrained(has_value_network=True)
    model.worker.starts_word.zero_()[[4, 5]] = True
    model.worker.continues_word.zero_()
    model.worker.unwritten.fill_(True)[[STOP, 4, 5]] = False
    monkeypatch.setattr("dhpv.worker_pretrained.DOT_BIAS", 1.0)
    return model


@pytest.mark.parametrize("kind", ["paragraph", "sentence"])
def test_the_sampled_gradient_is_that_of_the_expected_reward(model, kind):
    stage = make_stage(model, kind, samples=8)
    expected = sum(
        probability(model, [], first) * probability(model, first, second) * f(first + second)
        for first, second in product(SENTENCES, repeat=2)
    )
    assert_sampled_gradient(stage, expected, photos=2000)


def test_word_rewards_give_the_gradient_of_the_sentences_expected_reward(model):
    stage = make_stage(model, "word", sentences=1, samples=8)
    stage.settings = stage.settings.model_copy(update={"word_target": "sentence"})
    stage.against_sentences = metric, SimpleNamespace(index=lambda rows, positions: rows)
    assert_sampled_gradient(stage, sum(probability(model, [], words) * f(words) for words in SENTENCES), photos=1500)


def test_rewrites_give_the_gradient_of_each_sentences_expected_effect(model, monkeypatch, tensor):
    stage = make_stage(model, "rewrite", samples=100)
    monkeypatch.setattr(credit.Episode, "next_sentences", lambda episode: tensor([[5, STOP]] * len(episode.grid)))
    first, second = (row[row > 0].tolist() for row in to_grid(model.generate(PHOTO.to(model.device)))[0])

    def at_the_same_length(row):
        return f([token for token in [*row, 5] if token != STOP][: len(first + second) - 2])

    expected = sum(
        probability(model, [], words) * at_the_same_length(words + second)
        + probability(model, first, words) * at_the_same_length(first + words)
        for words in SENTENCES
    )
    assert_sampled_gradient(stage, expected, photos=200)


def test_the_next_sentence_is_what_decoding_would_add(model):
    stage = make_stage(model, "rewrite")
    features = 3 * torch.randn(6, 4, 16, generator=torch.Generator().manual_seed(1))
    photos = batch(model, 6)._replace(region_features=features.to(model.device))
    episode = stage.play(photos, greedy=True)
    expected = to_grid(model.generate(**photos.photos, num_sentences=3))[:, 2]
    assert [row[row > 0].tolist() for row in episode.next_sentences()] == [row[row > 0].tolist() for row in expected]


@pytest.mark.parametrize("chunk", [500, 100_000])
def test_rollout_estimates_agree_with_enumeration(model, chunk):
    episode = make_stage(model, "word").play(batch(model), greedy=True)
    words, before = [[4, 5, STOP], [5, STOP]], [[], episode.words[0][episode.words[0] > 0].tolist()]
    sizes = []

    def score(ids, sentences):
        sizes.append(len(ids))
        return metric(ids, None) * (sentences + 1)

    torch.manual_seed(0)
    values = prefix_values(episode.drafts, padded(words).to(model.device), score, rollouts=6000, chunk=chunk)
    for sentence, length in product(range(2), range(4)):
        prefix = words[sentence][:length]
        endings = [ending for ending in SENTENCES if ending[:length] == prefix and len(prefix) == length]
        exact = sum(probability(model, before[sentence], end[length:], prefix) * f(end) for end in endings)
        assert abs(values[sentence, length] - exact * (sentence + 1)) < 0.05
    assert max(sizes) <= chunk
    assert sum(sizes) == 6000 * (4 + 3)


def test_rollouts_that_start_alike_are_computed_once(model, monkeypatch):
    episode, sizes = make_stage(model, "word").play(batch(model), greedy=True), []
    next_logits = Drafts.next_logits
    monkeypatch.setattr(Drafts, "next_logits", lambda drafts: sizes.append(len(drafts.briefs)) or next_logits(drafts))
    prefix_values(episode.drafts, episode.words, metric, rollouts=500, chunk=100_000)
    assert sizes == [2, 2 * 2, 2 * 4]


def test_the_papers_credits_on_greedy_words(model, tensor):
    episode = make_stage(model, "sentence").play(batch(model), greedy=True)
    first, second = (row[row > 0].tolist() for row in episode.words)
    advantages = credit.sentence_credit(episode, metric).advantages
    assert advantages[:, 0].tolist() == pytest.approx([f(first), f(first + second) - f(first)])

    values = model.estimate_values(PHOTO.to(model.device), input_ids=tensor([first + second]))
    sentence_values, word_values = values.sentence_values[0], values.word_values[0, len(first) :]
    for differences, expected in ((False, lambda x: x), (True, lambda x: x.diff(prepend=x.new_zeros(1)))):
        by_sentence = credit.sentence_value_credit(episode, differences).advantages[:, 0]
        by_word = credit.word_value_credit(episode, differences).advantages[1, : len(second)]
        torch.testing.assert_close(by_sentence, expected(sentence_values))
        torch.testing.assert_close(by_word, expected(word_values))
