"""The forms in which transformers users hand over photos: batches, nested lists, arrays and chats."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from .regions import Regions

# Resampling leaves floats a little outside their range. Normalising takes them further out, though not up to 4.
OVERSHOOT, LARGEST_NORMALISED = 0.25, 4
CHANNEL_COUNTS = (1, 3, 4)

Chat = Sequence[Mapping[str, Any]]


def as_list(items: Any) -> list[Any]:
    if items is None:
        return []
    if isinstance(items, Regions):
        return list(map(Regions, *items)) if items.region_features.ndim == 3 else [items]
    is_batch = isinstance(items, Sequence) and not isinstance(items, str | bytes)
    return list(items) if is_batch or getattr(items, "ndim", None) == 4 else [items]


def list_photos(images: Any) -> list[Any]:
    """One photo for each paragraph: its `Regions`, or what `read_photo` takes."""
    photos = []
    for group in map(as_list, as_list(images)):
        if len(group) != 1:
            raise ValueError(f"A paragraph describes one photo, not {len(group)}: pass a flat list of photos.")
        photos.append(_image_of(group[0]) if isinstance(group[0], np.ndarray | torch.Tensor) else group[0])
    return photos


def _image_of(array: np.ndarray | torch.Tensor) -> Image.Image:
    if isinstance(array, torch.Tensor):
        array = (array.float() if array.is_floating_point() else array).numpy(force=True)
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNEL_COUNTS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in CHANNEL_COUNTS or not pixels.size:
        raise ValueError(f"A photo's array needs a height, a width and 1, 3 or 4 channels, not {array.shape}.")
    if pixels.dtype != np.uint8:
        low, high, is_whole = pixels.min(), pixels.max(), pixels.dtype.kind in "iu"
        white, slack = 255 if is_whole or high > LARGEST_NORMALISED else 1, 0 if is_whole else OVERSHOOT
        if not -slack <= low / white <= high / white <= 1 + slack:
            raise ValueError(
                f"A photo's array runs from 0 to 255, or in floats from 0 to 1, not from {low:.3g} to {high:.3g}: "
                "pass the pixels before they are normalised."
            )
        pixels = (pixels * (255 / white)).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def chat_opening(chat: Chat) -> str:
    """The text of the last message, if it is the assistant's."""
    parts = _parts(chat[-1]) if chat[-1]["role"] == "assistant" else []
    return "".join(part["text"] for part in parts if part["type"] == "text")


def chat_photo(chat: Chat) -> Any:
    parts = [part for message in chat for part in _parts(message) if part["type"] in ("image", "image_url")]
    if len(parts) != 1:
        raise ValueError(f"A chat must hold one photo, not {len(parts)}.")
    [part] = parts
    key = next((key for key in ("image", "url", "path", "base64", "image_url") if key in part), None)
    if key is None:
        raise ValueError('The chat\'s photo needs an "image", a "url", a "path" or "base64".')
    photo = part[key]["url"] if isinstance(part[key], Mapping) else part[key]
    if key == "base64" or (isinstance(photo, str) and photo.startswith("data:image/")):
        return base64.b64decode(photo.rpartition(",")[2])
    return photo


def _parts(message: Mapping[str, Any]) -> Sequence[Mapping[str, Any]]:
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
