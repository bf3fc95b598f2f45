import random

import pytest

from dhpv.processing import text as processing
from dhpv.scoring import tokenization
from dhpv.scoring.sentences import split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mr. Smith is in St. Louis.", "He is 3.5 ft. away."],
        ["This is Main St.", "The road is wet."],
        ["A U.S. Navy jet.", "It is No. 6."],
        ["Michael J. Fox holds an X.", "The end"],
        ['It says "Stop."', "A car waits."],
        ['It says "Stop!" in red.', "Why?", "Look!"],
        ["a dog runs .", "a cat sits ."],
        ["The sign says 東京 in red.", "It is big."],
        ["狗跑。", "猫呢？", "“好。”"],
        ["แมวนอนบนโซฟา", "เด็ก ๆ มา"],
        ["ឆ្កែរត់។", "ឆ្មាដេក។"],
        ["Собака бежит.", "Кошка спит."],
    ],
)
def test_sentences_are_those_that_the_processor_finds(sentences):
    assert split_sentences(" ".join(sentences)) == sentences == processing.sentence_texts(" ".join(sentences))


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("The sky is blue.A man\r\nwalks.\n\n", ["The sky is blue.", "A man walks."]),
        ("狗跑。有3.5只猫.好", ["狗跑。", "有3.5只猫.", "好"]),
        (" ... !", []),
        ("", []),
    ],
)
def test_untidy_text(text, sentences):
    assert split_sentences(text) == sentences


def test_no_word_is_lost_or_moved():
    choose = random.Random(0).choices
    for _ in range(300):
        text = "".join(choose(["dog", "The", "Mr", "A", "3", "狗", "。", ".", "!", '"', " ", "\n"], k=15))
        assert list(filter(str.isalnum, "".join(split_sentences(text)))) == list(filter(str.isalnum, text))


def test_the_metrics_and_the_processor_read_the_same_scripts_by_character():
    assert tokenization.UNSPACED_CHARACTER == processing.UNSPACED_CHARACTER
