import pytest

from dhpv.scoring import text_statistics


def test_values_worked_by_hand():
    texts = ["A dog runs. A dog runs.", "a dog runs . A dog runs", 'Mr. Lee says "hi." A dog runs!']
    assert text_statistics(texts) == pytest.approx(
        {
            "mean_length": (6 + 6 + 7) / 3,
            "repeated_trigrams": (1 + 1 + 0) / (4 + 4 + 5),
            "distinct_paragraphs": 2 / 3,
            "distinct_sentences": 2 / 6,
        }
    )


def test_chinese_is_counted_in_characters_and_its_own_sentences():
    statistics = text_statistics(["狗在跑。猫在睡。", "狗在跑！"])
    assert (statistics["mean_length"], statistics["distinct_sentences"]) == (4.5, 2 / 3)


def test_texts_without_words():
    assert list(text_statistics(["", "..."]).values()) == [0, 0, 0.5, 0]
