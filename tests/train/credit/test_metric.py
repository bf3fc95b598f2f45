import pytest
import torch
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from dhpv import DHPVProcessor
from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.scoring import References, score_images, tokenize
from dhpv.token_layout import to_grid
from dhpv.train.credit.metric import RewardMetric, SentenceTargets
from dhpv.train.credit.rewards import sentence_rewards

REFERENCES = [
    ["The man's dog doesn't run. It is a black-and-white Dalmatian, and cannot swim!", "A dog sits. It is spotted."],
    ["Mr. Lee holds 3.5 pizzas. The sign says “open”."],
    ["A red bus is on the street. The sky is blue."],
]
WRITTEN = [
    "The man's dog doesn't swim. It is a black-and-white dog, and cannot run!",
    "Mr. Lee holds 3.5 dogs. The sign says “open”. The sky is red.",
    "The bus is on the street.",
]


@pytest.fixture(scope="module")
def processor():
    return DHPVProcessor.from_paragraphs(WRITTEN, None, min_count=1)  # lacks some of the references' words


@pytest.mark.parametrize("weights", [{"cider": 1}, {"bleu_2": 1}, {"rouge_l": 1}, {"cider": 0.5, "bleu_4": 2}])
def test_the_reward_of_ids_is_pycocoevalcaps_score_of_their_text(processor, weights, inputs_from, tensor, device):
    ids = inputs_from(processor, text=WRITTEN)["input_ids"]
    written = {row: [" ".join(tokenize(text))] for row, text in enumerate(processor.batch_decode(ids))}
    references = {row: [" ".join(tokenize(text)) for text in texts] for row, texts in enumerate(REFERENCES)}
    scores = {f"bleu_{n + 1}": row for n, row in enumerate(Bleu().compute_score(references, written)[1])}
    scores |= {
        name: metric.compute_score(references, written)[1]
        for name, metric in (("cider", Cider()), ("rouge_l", Rouge()))
    }

    expected = sum(weight * tensor(scores[name], dtype=torch.float32) for name, weight in weights.items())
    reward = RewardMetric(REFERENCES, REFERENCES, processor, weights, length_sigma=6)
    torch.testing.assert_close(reward(ids, torch.arange(3, device=device)), expected)


def test_rewards_of_real_paragraphs_equal_the_scores_of_their_text(shared_data, inputs_from, device):
    references = [record.references for record in read_paragraphs(shared_data / "stanford")["validation"][:500]]
    processor = DHPVProcessor.from_paragraphs((texts[0] for texts in references), None, min_count=1)
    ids, images = (
        inputs_from(processor, text=[texts[0] for texts in references])["input_ids"],
        torch.arange(500).roll(1),
    )
    scorer = References(references)
    expected = torch.from_numpy(scorer.cider(scorer.encode(processor.batch_decode(ids)), images.numpy(), None))
    rewards = RewardMetric(references, references, processor, {"cider": 1})(ids, images.to(device))
    # The metrics' tokenizer reads a few words, such as a sentence's last "A", by their neighbours.
    assert torch.isclose(rewards.cpu().double(), expected, atol=1e-6).float().mean() > 0.98


def test_sentence_rewards_sum_to_the_paragraphs_score(processor, inputs_from, device):
    ids, reward = (
        inputs_from(processor, text=WRITTEN)["input_ids"],
        RewardMetric(REFERENCES, REFERENCES, processor, {"cider": 1}),
    )
    rewards = sentence_rewards(to_grid(ids), reward, torch.arange(3, device=device))
    torch.testing.assert_close(rewards.sum(1), reward(ids, torch.arange(3, device=device)))
    assert (rewards[:, 0] > 0).all()


def test_a_slip_costs_its_weight_unless_a_reference_makes_it_too(inputs_from, device):
    text = "A man has a red car. She has a blue car. There is a green car."
    references = [["A man has a car."], ["A car.", "A red car passes a blue car."], [text + " There is a car."]]
    processor = DHPVProcessor.from_paragraphs([text], None, min_count=1)
    ids, rows = inputs_from(processor, text=[text] * 3)["input_ids"], torch.arange(3, device=device)
    weights = {"bleu_1": 1, "colour_changes": 100, "person_changes": 10, "reintroductions": 1}
    plain = RewardMetric(references, references, processor, {"bleu_1": 1})(ids, rows)
    costs = plain - RewardMetric(references, references, processor, weights)(ids, rows)
    assert costs.tolist() == pytest.approx([211, 111, 0])


def test_a_users_function_gets_text_and_references(processor, tmp_path, inputs_from, tensor):
    (tmp_path / "mine.py").write_text(
        "def lengths(texts, references):\n"
        "    return [len(text) + 1000 * len(given) for text, given in zip(texts, references)]\n"
        "def broken(texts, references):\n"
        "    return [1.0]\n"
    )
    ids, rows = inputs_from(processor, text=WRITTEN[::2])["input_ids"], tensor([0, 2])
    reward = RewardMetric(REFERENCES, REFERENCES, processor, {f"{tmp_path}/mine.py:lengths": 2})
    assert reward(ids, rows).tolist() == [2 * (len(WRITTEN[0]) + 2000), 2 * (len(WRITTEN[2]) + 1000)]
    with pytest.raises(ValueError, match="one finite number for each of 2 texts"):
        RewardMetric(REFERENCES, REFERENCES, processor, {f"{tmp_path}/mine.py:broken": 1})(ids, rows)


def test_a_sentence_past_the_references_end_is_scored_against_its_last(tensor):
    targets = SentenceTargets([["One. Two. Three.", "Four."], ["Five. Six."]])
    found = targets.index(tensor([0, 0, 1, 1]), tensor([1, 7, 0, 2]))
    assert [targets.texts[index] for index in found] == [["Two.", "Four."], ["Three.", "Four."], ["Five."], ["Six."]]


def test_the_closest_target_is_among_the_photos_own_sentences(tiny_pretrained, inputs_from, tensor):
    _, processor = tiny_pretrained()
    targets = SentenceTargets([["A dog runs. The sky is blue. A cat sits."], ["A bus stops. A cat eats."]])
    metric = RewardMetric(targets.texts, targets.texts, processor, {"bleu_1": 1}, length_sigma=None)
    words = inputs_from(processor, text=["A cat sits.", "The sky is red.", "A cat sits."])["input_ids"]
    found = targets.closest(tensor([0, 0, 1]), words, metric)
    assert [targets.texts[index] for index in found] == [["A cat sits."], ["The sky is blue."], ["A cat eats."]]


@pytest.mark.parametrize("base", ["smolvlm", "llava"])
def test_rewards_on_subwords_equal_the_scores_of_their_text(tiny_pretrained, base, inputs_from, device):
    _, processor = tiny_pretrained(base)
    written = [text.replace("“", '"').replace("”", '"') for text in WRITTEN]
    ids = inputs_from(processor, text=written)["input_ids"]
    assert processor.batch_decode(ids) == written
    expected = score_images(written, REFERENCES).per_image()
    for name in ("cider", "bleu_2", "rouge_l"):
        rewards = RewardMetric(REFERENCES, REFERENCES, processor, {name: 1}, length_sigma=6)(
            ids, torch.arange(3, device=device)
        )
        assert rewards.tolist() == pytest.approx(expected[name].tolist())
