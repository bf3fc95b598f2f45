import numpy as np
import pytest
from PIL import Image, ImageColor

from dhpv.cli.describe.paragraph import Paragraph, Sentence, completing_tokens, own_attention, split_words
from dhpv.cli.describe.picture import HIGH, LOW, OUTLINE, attention_map, draw_picture, value_colour

BOXES = [[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.5, 0.5, 0.5, 0.5]]


def count(picture, colour):
    return (np.asarray(picture) == colour).all(-1).sum()


def picture_of(*sentences, size=(40, 30)):
    return draw_picture(Image.new("RGB", size, "green"), Paragraph("", sentences, BOXES))


def test_attention_is_spread_over_each_box():
    # The whole photo gives 0.8 / 4 to each quarter, and the top left one has 0.2 more.
    assert attention_map((2, 2), BOXES, [0.8, 0.2, 0]).tolist() == [[1, 0.5], [0.5, 0.5]]


def test_a_place_that_every_sentence_looks_at_is_not_shown():
    attention = np.array([[0.6, 0.3, 0.1, 0], [0.6, 0, 0.1, 0.3], [0.6, 0, 0.4, 0]])
    np.testing.assert_allclose(own_attention(attention), [[0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]], atol=1e-9)


def test_a_lone_sentence_leaves_the_photo_as_it_is():
    [attention] = own_attention(np.array([[0.9, 0.1, 0]])).tolist()
    assert np.array_equal(picture_of(Sentence("A", attention)), picture_of(Sentence("A", [])))
    assert count(picture_of(Sentence("A", attention)), (0, 128, 0)) == count(
        picture_of(Sentence("A", [0.5, 0, 0])), (0, 128, 0)
    )


def test_shades():
    assert [value_colour(value) for value in (-5, -0.1, 0, 0.1)] == [LOW, LOW, (255, 255, 255), HIGH]


def test_words_are_shaded_only_when_they_have_values():
    plain, good, bad = (picture_of(Sentence("Café", [1, 0, 0], values)) for values in (None, [0.1], [-0.1]))
    assert count(plain, HIGH) == count(plain, LOW) == 0
    assert count(good, HIGH) > count(bad, HIGH) + 500
    assert count(bad, LOW) > count(good, LOW) + 500


def test_only_regions_that_stand_out_are_outlined():
    even, peaked = (picture_of(Sentence("A", attention)) for attention in ([0.3, 0.4, 0.3], [0.1, 0.8, 0.1]))
    assert count(even, ImageColor.getrgb(OUTLINE)) == 0 < count(peaked, ImageColor.getrgb(OUTLINE))


def test_what_a_sentence_ignored_is_dimmed():
    everywhere, corner = (picture_of(Sentence("A", attention)) for attention in ([1, 0, 0], [0, 1, 0]))
    assert count(everywhere, (0, 128, 0)) > count(corner, (0, 128, 0)) + 10_000


@pytest.mark.parametrize("size", [(1, 1), (5000, 2), (2, 5000)])
def test_no_word_is_cut_off_whatever_the_shape_and_length(size):
    def shaded(sentences, words):
        return count(picture_of(*[Sentence("word " * words, [0, 0, 1], [0.1] * words)] * sentences, size=size), HIGH)

    one_word = shaded(1, 2) - shaded(1, 1)
    assert shaded(9, 30) - shaded(1, 1) == pytest.approx((9 * 30 - 1) * one_word, rel=0.05)


def test_a_sentence_without_spaces_wraps():
    def shaded(characters):
        return count(picture_of(Sentence("猫" * characters + "。", [0, 0, 1], [0.1] * characters)), HIGH)

    assert shaded(61) - shaded(1) == pytest.approx(6 * (shaded(11) - shaded(1)), rel=0.05)


def test_each_sentence_shows_its_own_confidence():
    def drawn(*confidences):
        return np.asarray(picture_of(*(Sentence("A", [1, 0, 0], confidence=chance) for chance in confidences)))

    first, second = (
        (drawn(0.5, 0.5) != other).any((1, 2)).nonzero()[0] for other in (drawn(0.8, 0.5), drawn(0.5, 0.8))
    )
    assert first.max() < second.min()
    percentages = [Sentence("A", confidence=chance).percentage for chance in (None, 0, 0.876, 0.9999)]
    assert percentages == ["", "0%", "88%", "99%"]


@pytest.mark.parametrize(
    ("prefixes", "words", "tokens"),
    [
        (["A", "A skate", "A skateboard", "A skateboarder", "A skateboarder."], ["A", "skateboarder."], [0, 3]),
        (['"', '"Hi', '"Hi"', '"Hi" &', '"Hi" & go', '"Hi" & go,'], ['"Hi"', "&", "go,"], [1, 3, 4]),
        (["a", "a\x1c", "a\x1cb"], ["a", "b"], [0, 2]),  # the font cannot lay out such a separator
        (["\ufffd", "猫", "猫在看", "猫在看TV", "猫在看TV。"], ["猫", "在", "看", "TV。"], [1, 2, 2, 3]),
    ],
)
def test_a_word_belongs_to_the_token_that_completes_it(prefixes, words, tokens):
    assert (split_words(prefixes[-1]), completing_tokens(prefixes)) == (words, tokens)
