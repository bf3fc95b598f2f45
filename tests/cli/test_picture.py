import numpy as np
import pytest
from PIL import Image, ImageColor

from dhpv.cli.describe.picture import HIGH, LOW, OUTLINE, Paragraph, Sentence, attention_map, draw_picture, value_colour

BOXES = [[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.5, 0.5, 0.5, 0.5]]


def count(picture, colour):
    return (np.asarray(picture) == colour).all(-1).sum()


def picture_of(*sentences, size=(40, 30)):
    return draw_picture(Image.new("RGB", size, "green"), Paragraph("", sentences, BOXES))


def test_attention_is_spread_over_each_box():
    # The whole photo gives 0.8 / 4 to each quarter, and the top left one has 0.2 more.
    assert attention_map((2, 2), BOXES, [0.8, 0.2, 0]).tolist() == [[1, 0.5], [0.5, 0.5]]


def test_shades():
    assert [value_colour(value) for value in (-5, -0.1, 0, 0.1)] == [LOW, LOW, (255, 255, 255), HIGH]


def test_words_are_shaded_only_when_they_have_values():
    plain, good, bad = (picture_of(Sentence(["Café"], [1, 0, 0], values)) for values in (None, [0.1], [-0.1]))
    assert count(plain, HIGH) == count(plain, LOW) == 0
    assert count(good, HIGH) > count(bad, HIGH) + 500
    assert count(bad, LOW) > count(good, LOW) + 500


def test_only_regions_that_stand_out_are_outlined():
    even, peaked = (picture_of(Sentence(["A"], attention)) for attention in ([0.3, 0.4, 0.3], [0.1, 0.8, 0.1]))
    assert count(even, ImageColor.getrgb(OUTLINE)) == 0 < count(peaked, ImageColor.getrgb(OUTLINE))


def test_what_a_sentence_ignored_is_dimmed():
    everywhere, corner = (picture_of(Sentence(["A"], attention)) for attention in ([1, 0, 0], [0, 1, 0]))
    assert count(everywhere, (0, 128, 0)) > count(corner, (0, 128, 0)) + 10_000


@pytest.mark.parametrize("size", [(1, 1), (5000, 2), (2, 5000)])
def test_no_word_is_cut_off_whatever_the_shape_and_length(size):
    def shaded(sentences, words):
        return count(picture_of(*[Sentence(["word"] * words, [0, 0, 1], [0.1] * words)] * sentences, size=size), HIGH)

    one_word = shaded(1, 2) - shaded(1, 1)
    assert shaded(9, 30) - shaded(1, 1) == pytest.approx((9 * 30 - 1) * one_word, rel=0.05)
