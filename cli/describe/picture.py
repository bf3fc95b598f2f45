"""The photo beside its sentences, each with its confidence, where it looked and its words shaded by value."""

import math
import re
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from .paragraph import Paragraph, Sentence, split_words

PICTURE_ENDING = ".dhpv.png"
MARGIN, GAP = 32, 20
PHOTO_SIZE = (520, 460)
THUMBNAIL_SIZE = (168, 132)
NUMBER_WIDTH, CONFIDENCE_WIDTH, TEXT_WIDTH, LEGEND_LINE_HEIGHT = 30, 62, 330, 28
FONT_SIZE, CAPTION_FONT_SIZE, LEGEND_FONT_SIZE = 22, 20, 17
INK, FAINT_INK, OUTLINE = "#1f2430", "#667085", "#ffd60a"
LOW, HIGH = (251, 180, 125), (160, 208, 248)  # orange and blue stay apart for colour-blind readers
FULL_VALUE = 0.1  # what the value networks learn to give a true sentence
OUTLINED_REGIONS = 3
DIMMEST = 0.28
ATTENTION_LEGEND = "Bright: where the model looked more for this sentence than for the others. Outlined: the most."
CONFIDENCE_LEGEND = "Percentage: the model's own estimate of the chance that the sentence is true."


def picture_name(image_id: str) -> str:
    """A file name that stays inside its folder and that no photo has, should the pictures be put among the photos."""
    return re.sub(r'[%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", image_id) + PICTURE_ENDING


def draw_picture(photo: Image.Image, paragraph: Paragraph) -> Image.Image:
    photo = fit(photo, PHOTO_SIZE)
    caption = _draw_words(split_words(paragraph.text), max(photo.width, TEXT_WIDTH), CAPTION_FONT_SIZE)
    thumbnail = fit(photo, THUMBNAIL_SIZE)
    cards = [
        _draw_card(number, thumbnail, sentence, paragraph.boxes)
        for number, sentence in enumerate(paragraph.sentences, 1)
    ]
    columns = 1 if len(cards) <= 5 else 2
    rows = math.ceil(len(cards) / columns)
    card_width, card_height = cards[0].width + GAP, max(card.height for card in cards) + GAP

    left = caption.width + 2 * MARGIN
    height = max(photo.height + GAP + caption.height, rows * card_height - GAP)
    legend = _draw_legend(paragraph.sentences[0])
    width = max(left + columns * card_width - GAP, MARGIN + legend.width) + MARGIN
    picture = Image.new("RGB", (width, height + legend.height + 2 * MARGIN), "white")
    picture.paste(photo, (MARGIN, MARGIN), _rounded(photo.size, 14))
    picture.paste(caption, (MARGIN, MARGIN + photo.height + GAP))
    for index, card in enumerate(cards):
        column, row = divmod(index, rows)
        picture.paste(card, (left + column * card_width, MARGIN + row * card_height))
    picture.paste(legend, (MARGIN, MARGIN + height + GAP))
    return picture


def attention_map(size: tuple[int, int], boxes: Sequence[Sequence[float]], attention: Sequence[float]) -> np.ndarray:
    """(height, width) in 0..1: each region's attention spread evenly over its box, relative to the highest sum."""
    width, height = size
    density = np.zeros((height, width))
    for (left, top, right, bottom), weight in zip(boxes, attention, strict=True):
        area = density[round(top * height) : round(bottom * height), round(left * width) : round(right * width)]
        area += weight / max(area.size, density.size / 36, 1)  # or one tiny box would outshine all the rest
    return density / (density.max() or 1)


def spotlight(photo: Image.Image, boxes: Sequence[Sequence[float]], attention: Sequence[float]) -> Image.Image:
    """The photo, dimmed where the attention is not."""
    if not any(attention):
        return photo
    brightness = DIMMEST + (1 - DIMMEST) * attention_map(photo.size, boxes, attention)
    lit = Image.fromarray((np.asarray(photo) * brightness[..., None]).astype(np.uint8))
    scale, width = np.tile(np.subtract(lit.size, 1), 2), max(2, max(lit.size) // 160)
    for region in np.argsort(attention)[-OUTLINED_REGIONS:]:
        if attention[region] >= max(max(attention) / 2, 2 / len(boxes)):  # near the best, and twice an even share
            ImageDraw.Draw(lit).rectangle((scale * boxes[region]).round().tolist(), outline=OUTLINE, width=width)
    return lit


def value_colour(value: float) -> tuple[int, ...]:
    strength = min(abs(value) / FULL_VALUE, 1)
    return tuple(round(255 + strength * (channel - 255)) for channel in (HIGH if value > 0 else LOW))


def _draw_card(
    number: int, thumbnail: Image.Image, sentence: Sentence, boxes: Sequence[Sequence[float]]
) -> Image.Image:
    text = _draw_words(split_words(sentence.text), TEXT_WIDTH, FONT_SIZE, sentence.values)
    left = NUMBER_WIDTH + thumbnail.width + GAP // 2 + (CONFIDENCE_WIDTH if sentence.percentage else 0)
    card = Image.new("RGB", (left + text.width, max(thumbnail.height, text.height)), "white")
    draw, middle = ImageDraw.Draw(card), card.height / 2
    draw.text((NUMBER_WIDTH - 8, middle), str(number), FAINT_INK, _font(LEGEND_FONT_SIZE), "rm")
    draw.text((left - 8, middle), sentence.percentage, FAINT_INK, _font(FONT_SIZE), "rm")
    card.paste(spotlight(thumbnail, boxes, sentence.attention), (NUMBER_WIDTH, (card.height - thumbnail.height) // 2))
    card.paste(text, (left, (card.height - text.height) // 2))
    return card


def _draw_words(words: Sequence[str], width: int, size: int, values: Sequence[float] | None = None) -> Image.Image:
    font, line_height = _font(size), size * 3 // 2
    space = font.getlength(" ")
    cells, left, top = [], 0.0, 0  # a cell is a word with half a space on each side
    for word in words:
        length = font.getlength(word) + space
        if left and left + length > width:
            left, top = 0, top + line_height
        cells.append((left, top, left + length))
        left += length

    text = Image.new("RGB", (width, top + line_height), "white")
    draw = ImageDraw.Draw(text)
    for index, (left, top, right) in enumerate(cells):
        if values is not None:
            draw.rounded_rectangle(
                (left + 1, top + 2, right - 2, top + line_height - 2), 4, value_colour(values[index])
            )
        draw.text((left + space / 2, top + line_height / 2), words[index], INK, font, "lm")
    return text


def _draw_legend(sentence: Sentence) -> Image.Image:
    font = _font(LEGEND_FONT_SIZE)
    # Each part of a line is a label, or the value of a swatch.
    lines: list[list[str | float]] = [[ATTENTION_LEGEND]]
    if sentence.percentage:
        lines.append([CONFIDENCE_LEGEND])
    if sentence.values is not None:
        swatches = np.linspace(-FULL_VALUE, FULL_VALUE, 7).tolist()
        lines.append(
            ["Shade: how well the model thinks that the words so far fit, from badly ", *swatches, " to well."]
        )
    widths = [[math.ceil(font.getlength(part)) if isinstance(part, str) else 20 for part in line] for line in lines]
    legend = Image.new("RGB", (max(map(sum, widths)), len(lines) * LEGEND_LINE_HEIGHT), "white")
    draw = ImageDraw.Draw(legend)
    for row, line in enumerate(lines):
        x, y = 0, (row + 0.5) * LEGEND_LINE_HEIGHT
        for part, width in zip(line, widths[row], strict=True):
            if isinstance(part, str):
                draw.text((x, y), part, FAINT_INK, font, anchor="lm")
            else:
                draw.rectangle((x, y - 8, x + width - 1, y + 8), value_colour(part))
            x += width
    return legend


def fit(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    scale = min(size[0] / image.width, size[1] / image.height)
    fitted = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    return image.resize(fitted, Image.Resampling.LANCZOS, reducing_gap=3)


def _rounded(size: tuple[int, int], radius: int) -> Image.Image:
    """A mask with round corners, drawn large and reduced for smooth edges."""
    mask = Image.new("L", (4 * size[0], 4 * size[1]))
    ImageDraw.Draw(mask).rounded_rectangle((0, 0, mask.width - 1, mask.height - 1), 4 * radius, 255)
    return mask.reduce(4)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's DejaVu Sans, which covers Latin, Greek and Cyrillic, found without importing matplotlib."""
    matplotlib = find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    return ImageFont.truetype(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
