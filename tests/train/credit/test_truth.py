from types import SimpleNamespace

import numpy as np
import pytest

from dhpv.train.credit.truth import Truth, sentence_rewards

CHANCES = {
    "A red bus stands on a street.": 0.9,
    "A red bus stands on a street. It has two decks.": 0.5,
    "There is a sky.": 1.0,
    "The bus is red.": 0.8,
}


def test_a_sentence_earns_for_being_true_and_new_and_pays_for_being_false(tiny_pretrained, inputs_from, tensor):
    asked = []

    def judge(tokens, claims):
        asked.extend((tokens, claim) for claim in claims)
        return [CHANCES[claim] * tokens for claim in claims]

    _, processor = tiny_pretrained()
    photos = SimpleNamespace(rows=[4, 7], batch=lambda positions: {"region_features": [1 - positions[0]]})
    first = "A red bus stands on a street."
    texts = [f"{first} It has two decks.", f"{first} There is a sky. The bus is red.", first]
    rewards = Truth(judge, photos, processor).rewards(
        inputs_from(processor, text=texts)["input_ids"], tensor([4, 4, 7]), 2
    )

    opening = 0.9 - 0.1 * 2  # four new words
    assert [row.sum() for row in rewards] == pytest.approx(
        [opening + 0.5 * 0.8 - 0.5 * 2, opening + 0.3 - 0.8 * 0.5 - 0.2 * 2, -2]
    )
    assert len(asked) == len(set(asked)) == 5


def test_joining_two_true_sentences_does_not_pay():
    apart = ["A red bus is parked on a wet street.", "There are tall trees behind the bus."]
    joined = ["A red bus is parked on a wet street and there are tall trees behind the bus."]
    assert sentence_rewards(apart, np.ones(2), 1).tolist() == pytest.approx([1, 0.8])
    assert sentence_rewards(joined, np.ones(1), 1).tolist() == pytest.approx([1 - 7 * 0.04])
