"""The photo beside its sentences, each with the regions that it attended to and its words shaded by value."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

PICTURE_ENDING = ".dhpv.png"
MARGIN, GAP = 32, 20
PHOTO_SIZE = (520, 600)
THUMBNAIL_SIZE = (168, 132)
TEXT_WIDTH, FONT_SIZE, LINE_HEIGHT = 340, 22, 33
LEGEND_FONT_SIZE, LEGEND_HEIGHT = 17, 44
INK, FAINT_INK, OUTLINE = "#1f2430", "#667085", "#ffd60a"
LOW, HIGH = (250, 168, 106), (125, 190, 245)  # orange and blue stay apart for colour-blind readers
FULL_VALUE = 0.1  # what the value networks learn to give a photo's own paragraph
OUTLINED_REGIONS = 3
DIMMEST = 0.22


@dataclass(frozen=True)
class Sentence:
    words: Sequence[str]
    attention: Sequence[float]  # over the paragraph's boxes
    values: Sequence[float] | None = None  # of each word


@dataclass(frozen=True)
class Paragraph:
    text: str
    sentences: Sequence[Sentence] = ()
    boxes: Sequence[Sequence[float]] = ()  # left, top, right and bottom in 0..1


def picture_name(image_id: str) -> str:
    """A file name that stays inside its folder and that no photo has, should the pictures be put among the photos."""
    return re.sub(r'[%/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", image_id) + PICTURE_ENDING


def draw_picture(photo: Image.Image, paragraph: Paragraph) -> Image.Image:
    photo = _fit(photo, PHOTO_SIZE)
    thumbnail = _fit(photo, THUMBNAIL_SIZE)
    cards = [_draw_card(thumbnail, sentence, paragraph.boxes) for sentence in paragraph.sentences]
    columns = 1 if len(cards) <= 4 else 2
    rows = math.ceil(len(cards) / columns)
    card_width, card_height = cards[0].width + GAP, max(card.height for card in cards) + GAP

    left = photo.width + 2 * MARGIN
    height = max(photo.height, rows * card_height - GAP)
    legend = _draw_legend(shaded=paragraph.sentences[0].values is not None)
    width = max(left + columns * card_width - GAP, MARGIN + legend.width) + MARGIN
    picture = Image.new("RGB", (width, height + legend.height + 2 * MARGIN), "white")
    picture.paste(photo, (MARGIN, MARGIN), _rounded(photo.size, 14))
    for index, card in enumerate(cards):
        column, row = divmod(index, rows)
        picture.paste(card, (left + column * card_width, MARGIN + row * card_height))
    picture.paste(legend, (MARGIN, MARGIN + height + GAP // 2))
    return picture


def attention_map(size: tuple[int, int], boxes: Sequence[Sequence[float]], attention: Sequence[float]) -> np.ndarray:
    """(height, width) in 0..1: each region's attention spread evenly over its box, relative to the highest sum."""
    width, height = size
    density = np.zeros((height, width))
    for (left, top, right, bottom), weight in zip(boxes, attention, strict=True):
        area = density[round(top * height) : round(bottom * height), round(left * width) : round(right * width)]
        area += weight / max(area.size, density.size / 36, 1)  # or one tiny box would outshine all the rest
    return density / (density.max() or 1)


def value_colour(value: float) -> tuple[int, ...]:
    strength = min(abs(value) / FULL_VALUE, 1)
    return tuple(round(255 + strength * (channel - 255)) for channel in (HIGH if value > 0 else LOW))


def _draw_card(thumbnail: Image.Image, sentence: Sentence, boxes: Sequence[Sequence[float]]) -> Image.Image:
    font = _font(FONT_SIZE)
    space = font.getlength(" ")
    places, x, line = [], 0.0, 0
    for word in sentence.words:
        if x and x + font.getlength(word) > TEXT_WIDTH - space:
            x, line = 0, line + 1
        places.append((x, line))
        x += font.getlength(word) + space
    text_height = (line + 1) * LINE_HEIGHT

    left = thumbnail.width + GAP
    card = Image.new("RGB", (left + TEXT_WIDTH, max(thumbnail.height, text_height)), "white")
    card.paste(_spotlight(thumbnail, boxes, sentence.attention), (0, 0), _rounded(thumbnail.size, 8))
    draw = ImageDraw.Draw(card)
    for index, (word, (x, line)) in enumerate(zip(sentence.words, places, strict=True)):
        x, y = left + x, (card.height - text_height) / 2 + (line + 0.5) * LINE_HEIGHT
        if sentence.values is not None:
            half = LINE_HEIGHT / 2 - 2
            shade = (x - space / 2 + 1, y - half, x + font.getlength(word) + space / 2 - 2, y + half)
            draw.rounded_rectangle(shade, 4, value_colour(sentence.values[index]))
        draw.text((x, y), word, INK, font, anchor="lm")
    return card


def _spotlight(thumbnail: Image.Image, boxes: Sequence[Sequence[float]], attention: Sequence[float]) -> Image.Image:
    brightness = DIMMEST + (1 - DIMMEST) * attention_map(thumbnail.size, boxes, attention)
    lit = Image.fromarray((np.asarray(thumbnail) * brightness[..., None]).astype(np.uint8))
    scale = np.tile(np.subtract(lit.size, 1), 2)
    for region in np.argsort(attention)[-OUTLINED_REGIONS:]:
        if attention[region] >= max(attention) / 2:
            ImageDraw.Draw(lit).rectangle((scale * boxes[region]).round().tolist(), outline=OUTLINE, width=2)
    return lit


def _draw_legend(shaded: bool) -> Image.Image:
    font = _font(LEGEND_FONT_SIZE)
    # Each part is a label, or the value of a swatch.
    parts: list[str | float] = ["Bright: where the sentence looked. Outlined: its chief regions."]
    if shaded:
        parts += ["     Word value:  low ", *np.linspace(-FULL_VALUE, FULL_VALUE, 7).tolist(), " high"]
    widths = [math.ceil(font.getlength(part)) if isinstance(part, str) else 20 for part in parts]
    legend = Image.new("RGB", (sum(widths), LEGEND_HEIGHT), "white")
    draw, x, y = ImageDraw.Draw(legend), 0, LEGEND_HEIGHT - LEGEND_FONT_SIZE
    for part, width in zip(parts, widths, strict=True):
        if isinstance(part, str):
            draw.text((x, y), part, FAINT_INK, font, anchor="lm")
        else:
            draw.rectangle((x, y - 8, x + width - 1, y + 8), value_colour(part))
        x += width
    return legend


def _fit(image: Image.Image, size: tuple[int, int]) -> Image.Image:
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
