"""Grounding: the judge's mean chance that a sentence is true of its photo. It needs no references."""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import PathLike, fspath
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageCms, ImageOps

from .claims import claims
from .inputs import Photo, with_photos
from .scores import ImageScores
from .sentences import split_sentences

if TYPE_CHECKING:
    from torch import Tensor

    from .judge import Judge


def grounding(
    predictions: Sequence[str],
    photos: Sequence[Photo],
    judge: "str | PathLike[str] | Judge | None" = None,
    device: str = "cpu",
) -> dict[str, float]:
    """Ask an image-text model whether each sentence of one prediction an image is true.

    Args:
        predictions: Raw texts.
        photos: PIL images, paths or files' bytes.
        judge: The Hub id or folder of another judge than the default, or a `Judge` that is loaded already.
        device: Where to load the judge.

    Returns:
        `grounding`, the mean chance over all sentences of all predictions. Without any sentence it is 0.
    """
    return grounding_images(predictions, photos, judge, device).overall()


def grounding_images(
    predictions: Sequence[str],
    photos: Sequence[Photo],
    judge: "str | PathLike[str] | Judge | None" = None,
    device: str = "cpu",
) -> ImageScores:
    """As `grounding`, keeping what each image adds: for per-image scores, subsets and intervals."""
    from .judge import DEFAULT_JUDGE, Judge

    texts, images = with_photos(predictions, photos)
    if not isinstance(judge, Judge):
        judge = Judge(fspath(judge or DEFAULT_JUDGE), device)
    chances = []
    for index, (text, photo) in enumerate(zip(texts, images, strict=True)):
        try:
            image = upright_rgb(photo)
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"photos[{index}] cannot be read: {error}") from None
        chances.append(sentence_chances(judge, judge.image_tokens(image), text))
    return pooled(chances)


def sentence_chances(judge: "Judge", image_tokens: "Tensor", text: str) -> list[float]:
    """The chance that each sentence of `text` is true of the photo with those tokens."""
    sentences = split_sentences(text)
    return judge(image_tokens, claims(sentences)) if sentences else []


def pooled(chances: Iterable[Sequence[float]]) -> ImageScores:
    """From each image's `sentence_chances`."""
    return ImageScores({"grounding": np.array([[sum(image), len(image)] for image in chances], dtype=float)})


def upright_rgb(photo: Photo) -> Image.Image:
    """Turned as its tags say, in sRGB, with transparency on white."""
    if not isinstance(photo, Image.Image):
        with Image.open(io.BytesIO(photo) if isinstance(photo, bytes) else photo) as image:
            return upright_rgb(image)
    if photo.mode.startswith(("I", "F")):  # which Pillow would clip to white
        raise ValueError("a photo of more than 8 bits must go through dhpv.processing.photos.read_photo first")
    upright = ImageOps.exif_transpose(photo)
    return Image.composite(_in_srgb(upright), Image.new("RGB", upright.size, "white"), upright.convert("RGBA"))


def _in_srgb(photo: Image.Image) -> Image.Image:
    colours = photo if photo.mode == "CMYK" else photo.convert("L" if Image.getmodebase(photo.mode) == "L" else "RGB")
    if profile := photo.info.get("icc_profile"):
        with suppress(ImageCms.PyCMSError):  # viewers too ignore a profile that is damaged or of another mode
            srgb = ImageCms.createProfile("sRGB")
            colours = ImageCms.profileToProfile(colours, io.BytesIO(profile), srgb, outputMode="RGB") or colours
    return colours.convert("RGB")
