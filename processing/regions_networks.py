"""Frozen pretrained vision networks: pinning, loading and feeding them."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from huggingface_hub.errors import HFValidationError
from PIL import Image
from torch import Tensor, nn
from transformers import AutoConfig, AutoImageProcessor, AutoModel
from transformers.activations import GELUTanh
from transformers.image_processing_base import ImageProcessingMixin
from transformers.utils import cached_file, extract_commit_hash
from transformers.utils import logging as transformers_logging

from .regions_pooling import box_means

Network = TypeVar("Network", bound=nn.Module)

TYPICAL_PATCHES = 196
# The installed package puts a function here that prepares a fast product from a weight, a bias and a number of rows.
make_product: Callable[[Tensor, Tensor | None, int], Callable[[Tensor], Tensor]] | None = None


def pin_revision(name: str, revision: str | None) -> str:
    """A revision whose weights cannot change: a Hub commit, or the digest of a local folder's files."""
    if revision is not None and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    if Path(name).is_dir():
        return _folder_digest(Path(name))
    return str(extract_commit_hash(_config_file(name, revision), None))


def read_config(name: str, revision: str | None) -> dict[str, Any]:
    """A network's config.json, before transformers has had its say on it."""
    return json.loads(Path(_config_file(name, revision)).read_bytes())


def _config_file(name: str, revision: str | None) -> str:
    if Path(name).exists() and not Path(name, "config.json").exists():
        raise OSError(f"{name}: not a saved model, which is a folder that holds config.json")
    try:
        return str(cached_file(name, "config.json", revision=revision))
    except (OSError, ValueError) as error:
        if isinstance(error.__cause__, HFValidationError):  # it cannot be a Hub id
            raise OSError(f"{name}: no such folder") from error
        raise OSError(f"{name}: no such folder, and the Hub did not give it: {str(error).splitlines()[0]}") from error


def check_unchanged(name: str, revision: str) -> None:
    if Path(name).is_dir() and _folder_digest(Path(name)) != revision:
        raise ValueError(f"{name}: the network's files have changed since these region settings were made")


def _folder_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in (".json", ".safetensors", ".bin"):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]


@dataclass(frozen=True)
class InputFormat:
    """The pixels that a network takes. A photo is squashed to a square, not cropped, so that no part goes unseen."""

    size: int
    mean: list[float]
    std: list[float]
    resample: int = Image.Resampling.BILINEAR
    own_processor: Any = None  # takes the place of `mean` and `std`

    @classmethod
    def from_pretrained(cls, name: str, revision: str, size: int | None = None) -> "InputFormat":
        saved, _ = ImageProcessingMixin.get_image_processor_dict(name, revision=revision)
        if size is None:
            shape = saved["crop_size"] if saved.get("do_center_crop") else saved.get("size", 224)
            size = shape if isinstance(shape, int) else shape.get("height") or shape["shortest_edge"]
        normalized = saved.get("do_normalize", True) and "image_mean" in saved
        mean, std = (saved["image_mean"], saved["image_std"]) if normalized else ([0.0], [1.0])
        white = 255 * (saved.get("rescale_factor", 1 / 255) if saved.get("do_rescale", True) else 1)
        mean, std = (np.divide(values, white).tolist() for values in (mean, std))
        return cls(size, mean, std, saved.get("resample", Image.Resampling.BILINEAR))

    def with_own_steps(self, name: str, revision: str) -> "InputFormat":
        """Leave the values to the network's image processor if that does more than normalise, such as swap channels."""
        probe = Image.fromarray(np.random.default_rng(0).integers(0, 256, (self.size, self.size, 3), dtype=np.uint8))
        try:
            with quiet_transformers():
                processor = AutoImageProcessor.from_pretrained(
                    name, revision=revision, backend="pil", trust_remote_code=False
                )
            processor.do_resize = processor.do_center_crop = processor.do_pad = False
            own_format = replace(self, own_processor=processor)
            own, plain = own_format.pixels(probe), self.pixels(probe)
        except (ImportError, ValueError):  # transformers has none that takes a plain square without torchvision
            return self
        return own_format if own.shape == plain.shape and not torch.allclose(own, plain, atol=1e-4) else self

    def pixels(self, image: Image.Image) -> Tensor:
        """(1, 3, size, size). In numpy, because this runs in reader threads, where torch would start more threads."""
        square = image.resize((self.size, self.size), self.resample)
        if self.own_processor is not None:
            return torch.from_numpy(np.array(self.own_processor(square)["pixel_values"], dtype=np.float32))
        levels = np.asarray(square, dtype=np.float32)
        values = (levels / 255 - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        return torch.from_numpy(values).permute(2, 0, 1)[None]


class SigmoidGELU(nn.Module):
    """GELU's tanh form, by (1 + tanh u) / 2 = sigmoid 2u. On a CPU, torch's tanh takes a twelfth of SigLIP's time."""

    def forward(self, hidden: Tensor) -> Tensor:
        scale = 2 * math.sqrt(2 / math.pi)
        return hidden.square().mul_(0.044715 * scale).add_(scale).mul_(hidden).sigmoid_().mul_(hidden)


class PackedLinear(nn.Module):
    """A frozen linear layer for the CPU, whose weight is laid out for the kernel once and not for every photo."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        assert make_product is not None
        self.product = make_product(linear.weight, linear.bias, TYPICAL_PATCHES)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.product(hidden)


def ready_on(device: torch.device, network: Network) -> Network:
    """`network` itself, frozen on that device, with quicker forms of its layers on a CPU."""
    network.to(device).eval()
    for path, module in list(network.named_modules()) if device.type == "cpu" else ():
        if isinstance(module, GELUTanh):
            network.set_submodule(path, SigmoidGELU())
        elif type(module) is nn.Linear and make_product:
            network.set_submodule(path, PackedLinear(module))
    return network


class GridEncoder(nn.Module):
    """A patch or convolutional network of transformers. A region is the mean of its last layer over the box."""

    def __init__(self, name: str, revision: str, image_size: int | None) -> None:
        super().__init__()
        with quiet_transformers():
            config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        config = getattr(config, "vision_config", config)
        config.vision_use_head = False  # SigLIP's pooling head, whose output we do not use
        if config.model_type == "vit_mae":
            raise ValueError(f"{name}: a masked autoencoder shuffles its patches, so they cannot be pooled by place")
        self.network = load_pretrained(AutoModel, name, revision, config=config)
        if self.network.main_input_name != "pixel_values":
            raise ValueError(f"{name}: not a vision network")
        self.input_format = InputFormat.from_pretrained(name, revision, image_size).with_own_steps(name, revision)

    def forward(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """(photos, boxes, size)."""
        hidden = self.network(pixel_values=pixels).last_hidden_state
        if hidden.ndim == 3:  # a square of patches, after any class and register tokens
            side = math.isqrt(hidden.shape[1])
            hidden = hidden[:, -(side**2) :].mT.unflatten(2, (side, side))
        return torch.stack([box_means(*photo).flatten(1) for photo in zip(hidden, boxes, strict=True)])


def load_pretrained(model_class: Any, name: str, revision: str | None, **options: Any) -> Any:
    """Load without the report on unused weights (a text tower, a classifier), but refusing missing ones."""
    options.setdefault("dtype", torch.float32)
    with quiet_transformers():
        network, report = model_class.from_pretrained(
            name, revision=revision, output_loading_info=True, trust_remote_code=False, **options
        )
    missing = sorted(key for key in report["missing_keys"] if not key.startswith("pooler."))
    if missing:
        raise ValueError(f"{name}: {len(missing)} of the network's weights are missing, such as {missing[0]}")
    return network


@contextmanager
def quiet_transformers() -> Iterator[None]:
    verbosity = transformers_logging.get_verbosity()
    transformers_logging.set_verbosity_error()
    hook = transformers_logging.set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        transformers_logging.set_tqdm_hook(hook)
        transformers_logging.set_verbosity(verbosity)
