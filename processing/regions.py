"""Photos to region features with their boxes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .detector import Detector
from .photos import Photo, PhotoError, read_ahead, read_photo
from .regions_networks import GridEncoder, check_unchanged, pin_revision, read_config, ready_on
from .regions_pooling import pyramid_boxes
from .regions_tokens import TokenEncoder
from .regions_vgg import VGGEncoder

DEFAULT_ENCODER = "google/siglip2-base-patch16-224"
DEFAULT_REVISION = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
PYRAMID, TOKENS = "pyramid", "tokens"
# Photos at a time.
CPU_BATCH, ACCELERATOR_BATCH = 1, 16

Device = torch.device | str | None


class Regions(NamedTuple):
    """On the CPU. For a batch of photos, each tensor has one more dimension in front."""

    region_features: Tensor  # (N, D), float16
    region_boxes: Tensor  # (N, 4), left, top, right and bottom in 0..1


def pad_regions(batch: Sequence[Regions]) -> dict[str, Tensor]:
    """The model's inputs for images with any numbers of regions."""
    counts = torch.tensor([len(regions.region_boxes) for regions in batch])
    return {
        "region_features": pad_sequence([regions.region_features for regions in batch], batch_first=True).float(),
        "region_mask": torch.arange(int(counts.max())) < counts[:, None],
        "region_boxes": pad_sequence([regions.region_boxes for regions in batch], batch_first=True),
    }


class RegionEncoder:
    """Turns photos into regions with a frozen pretrained network, which is loaded on first use.

    Args:
        encoder: Hub id or folder of a patch or convolutional vision network, or of timm's VGG-16.
        revision: Its branch, tag or commit.
        boxes: `"pyramid"` for a fixed 1 + 2x2 + 3x3 + 6x6 grid, the Hub id or folder of a DETR detector, or
            `"tokens"` if `encoder` is an image-text model whose image tokens are the regions.
        boxes_revision: The detector's branch, tag or commit.
        image_size: The side in pixels at which the encoder sees a photo, if not the one that it was trained at.
        detector_size: The side in pixels at which the detector sees a photo.
    """

    def __init__(
        self,
        encoder: str | Path = DEFAULT_ENCODER,
        revision: str | None = None,
        boxes: str | Path = PYRAMID,
        boxes_revision: str | None = None,
        image_size: int | None = None,
        detector_size: int = 320,
    ) -> None:
        for key, size in {"image_size": image_size, "detector_size": detector_size}.items():
            if size is not None and not (isinstance(size, int) and 16 <= size <= 2048):
                raise ValueError(f"{key} must be a whole number of pixels from 16 to 2048, not {size!r}")
        if boxes == TOKENS and image_size is not None:
            raise ValueError(f"image_size cannot be set: {encoder} makes its image tokens at a size of its own")
        self.encoder = _absolute_if_local(encoder)
        self.revision = DEFAULT_REVISION if revision is None and encoder == DEFAULT_ENCODER else revision
        self.has_detector = boxes not in (PYRAMID, TOKENS)
        self.boxes = _absolute_if_local(boxes) if self.has_detector else str(boxes)
        self.boxes_revision = boxes_revision
        self.image_size = image_size
        self.detector_size = detector_size

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the features, with revisions pinned. `RegionEncoder(**settings)` gives the same ones."""
        settings: dict[str, Any] = {
            "encoder": self.encoder,
            "revision": pin_revision(self.encoder, self.revision),
            "boxes": self.boxes,
        }
        if self.has_detector:
            settings["boxes_revision"] = pin_revision(self.boxes, self.boxes_revision)
            settings["detector_size"] = self.detector_size
        if self.image_size is not None:
            settings["image_size"] = self.image_size
        return settings

    @cached_property
    def feature_size(self) -> int:
        """Measured on a blank photo, since configurations have no common name for it."""
        return self.encode([Image.new("RGB", (1, 1))]).region_features.shape[-1]

    def encode(self, photos: Iterable[Photo], device: Device = None) -> Regions:
        """The regions of a batch of photos. Raises `PhotoError` for the first that cannot be read."""
        batch = []
        for regions in self.encode_each(photos, device):
            if isinstance(regions, PhotoError):
                raise regions
            batch.append(regions)
        if not batch:
            raise ValueError("there are no photos to encode")
        with torch.autocast("cpu", enabled=False):  # which cannot stack float16
            return Regions(*(torch.stack(tensors) for tensors in zip(*batch, strict=True)))

    def encode_each(self, photos: Iterable[Photo], device: Device = None) -> Iterator[Regions | PhotoError]:
        """Each photo's regions, or why it has none. The next photos are read and decoded while the network runs.

        A CPU takes one photo at a time, which is as fast there, and keeps a photo's rounding the same in any batch.
        """
        device = torch.device(device or "cpu")
        encoder = _load_encoder(self.encoder, self.settings["revision"], self.image_size, self.boxes == TOKENS, device)
        detector = None
        if self.has_detector:
            detector = _load_detector(self.boxes, self.settings["boxes_revision"], self.detector_size, device)

        def read(photo: Photo) -> list[Tensor]:
            image = read_photo(photo)
            return [network.input_format.pixels(image) for network in (encoder, detector) if network is not None]

        def encode(batch: list[list[Tensor]]) -> Iterator[Regions]:
            pixels = [torch.cat(photos).to(device) for photos in zip(*batch, strict=True)]
            with torch.no_grad(), torch.autocast(device.type, enabled=False):
                if isinstance(encoder, TokenEncoder):
                    features = encoder(pixels[0])
                    boxes = pyramid_boxes((math.isqrt(features.shape[1]),)).repeat(len(batch), 1, 1)
                else:
                    boxes = pyramid_boxes().repeat(len(batch), 1, 1) if detector is None else detector(pixels[1])
                    features = encoder(pixels[0], boxes)
            yield from map(Regions, features.half().cpu(), boxes)

        size = CPU_BATCH if device.type == "cpu" else ACCELERATOR_BATCH
        stream = read_ahead(read, photos, depth=max(size, 8))
        while batch := list(islice(stream, size)):
            encoded = encode([pixels for pixels in batch if not isinstance(pixels, PhotoError)])
            for pixels in batch:
                yield pixels if isinstance(pixels, PhotoError) else next(encoded)


def _absolute_if_local(name: str | Path) -> str:
    return str(Path(name).resolve() if Path(name).is_dir() else name)


# The networks live here and not on the instance, which processors copy and save.
@lru_cache(maxsize=2)
def _load_encoder(
    name: str, revision: str, image_size: int | None, tokens: bool, device: torch.device
) -> GridEncoder | VGGEncoder | TokenEncoder:
    check_unchanged(name, revision)
    saved = read_config(name, revision)
    # Loading may draw random numbers, and a seeded run must not depend on whether its features were cached.
    with torch.random.fork_rng(devices=[]):
        if tokens:
            return ready_on(device, TokenEncoder(name, revision, device))
        if saved.get("architecture") == "vgg16":
            return ready_on(device, VGGEncoder(name, revision, image_size, saved["pretrained_cfg"]))
        if "pretrained_cfg" in saved:
            raise ValueError(f"{name}: of timm's networks only VGG-16 is supported; name one in transformers' format")
        return ready_on(device, GridEncoder(name, revision, image_size))


@lru_cache(maxsize=1)
def _load_detector(name: str, revision: str, image_size: int, device: torch.device) -> Detector:
    check_unchanged(name, revision)
    with torch.random.fork_rng(devices=[]):
        return ready_on(device, Detector(name, revision, image_size))
