"""Stored pixels of any depth and colour space, as 8-bit sRGB."""

import io
from functools import lru_cache
from itertools import product

import numpy as np
from PIL import ExifTags, Image, ImageCms

PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
# By how many of 255 levels a profile may differ from sRGB and count as it. Some that bear its name use gamma 2.2.
ROUNDING, ROUNDING_IF_NAMED_SRGB = 2, 10
NEARLY_BLACK = 1 / 8
OVERSHOOT = 1.25


def to_srgb(image: Image.Image) -> Image.Image:
    """In RGB, with transparency on white."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    mode = "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    transform = _transform_to_srgb(profile, mode) if isinstance(profile, bytes) else None
    opacity = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        opacity = image.getchannel("A")
    if transform:
        image = transform.apply(_in_mode(image, mode))
    image = _in_mode(image, "RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), opacity) if opacity else image


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=16)
def _transform_to_srgb(content: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and for a profile that is damaged or of another mode, which viewers ignore too."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        if PROFILE_MODES.get(profile.profile.xcolor_space) != mode:
            return None
        flags = ImageCms.Flags.NOOPTIMIZE if mode == "L" else ImageCms.Flags.NONE  # the quick way spoils dark greys
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
        is_named_srgb = "srgb" in (profile.profile.profile_description or "").lower()
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    colours = Image.fromarray(np.array([list(product(range(0, 256, 15), repeat=3))], np.uint8)).convert(mode)
    change = np.abs(np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))).max()
    return transform if change > (ROUNDING_IF_NAMED_SRGB if is_named_srgb else ROUNDING) else None


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep greyscale down. Pillow's own conversion clips it, which turns a 16-bit photo white."""
    tags = getattr(image, "tag_v2", {})
    stored = np.asarray(image)
    if image.mode == "I" and tags and tags.get(ExifTags.Base.SampleFormat, [1])[0] == 1:
        stored = stored.view(np.uint32)  # Pillow takes these for signed
    levels = stored.astype(np.float32)
    black, white = _black_and_white(levels[np.isfinite(levels)], is_float=image.mode == "F")
    levels = np.nan_to_num(levels, copy=False).clip(black, white, out=levels)
    levels -= black
    levels *= 255 / (white - black)
    grey = levels.round(out=levels).astype(np.uint8)
    return Image.fromarray(255 - grey if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else grey)


def _black_and_white(levels: np.ndarray, is_float: bool) -> tuple[float, float]:
    """Files seldom say which range their numbers use, so this is the smallest usual one that holds them."""
    if not levels.any():
        return 0, 1
    if is_float:  # filters leave some values beyond the range, and highlights lie far beyond it
        darkest, brightest = map(float, np.quantile(levels[levels != 0], [0.01, 0.99]))
        extent = max(brightest, -darkest)
        white = next(level for level in (1, 255, 65535, extent) if extent <= level * OVERSHOOT)
        if white > 1 and extent < white * NEARLY_BLACK:
            white = extent
    else:  # cameras put 10 or 12 bits into 16
        darkest, brightest = float(levels.min()), float(levels.max())
        extent = max(brightest, -darkest - 1)
        white = next(
            level for level in (1, 255, 1023, 4095, 32767 if darkest < 0 else 65535, extent) if extent <= level
        )
    return -white if darkest < -white * NEARLY_BLACK else 0, white
