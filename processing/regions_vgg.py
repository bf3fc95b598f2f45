"""VGG-16 as a region encoder, read from timm's weight file without timm."""

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.utils import cached_file

from .regions_networks import InputFormat
from .regions_pooling import box_means

CONVOLUTIONS_PER_BLOCK = (2, 2, 3, 3, 3)


class VGGEncoder(nn.Module):
    """The convolutions run once a photo. Each box of conv5_3 then goes through pool5, fc6 and fc7: 4,096 numbers."""

    def __init__(self, name: str, revision: str, image_size: int | None, pretrained_config: dict) -> None:
        super().__init__()
        size = image_size or pretrained_config["input_size"][-1]
        self.input_format = InputFormat(size, pretrained_config["mean"], pretrained_config["std"])
        weights = load_file(str(cached_file(name, "model.safetensors", revision=revision)))

        def fill(layer: nn.Conv2d | nn.Linear, key: str) -> nn.Module:
            layer.weight = nn.Parameter(weights[f"{key}.weight"].float().reshape(layer.weight.shape))
            layer.bias = nn.Parameter(weights[f"{key}.bias"].float())
            return layer

        self.convolutions = nn.Sequential()
        for block, count in enumerate(CONVOLUTIONS_PER_BLOCK):
            if block:
                self.convolutions.append(nn.MaxPool2d(2))
            for _ in range(count):
                key = f"features.{len(self.convolutions)}"
                outputs, inputs = weights[f"{key}.weight"].shape[:2]
                convolution = nn.Conv2d(inputs, outputs, 3, padding=1, device="meta")
                self.convolutions.extend([fill(convolution, key), nn.ReLU(inplace=True)])
        self.convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten())
        for key in ("pre_logits.fc1", "pre_logits.fc2"):
            outputs, inputs = weights[f"{key}.weight"].flatten(1).shape
            self.head.extend([fill(nn.Linear(inputs, outputs, device="meta"), key), nn.ReLU(inplace=True)])

    def forward(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        # 14 x 14 is what pool5 saw in training, so the box of a whole 224-pixel photo gets VGG's own fc7.
        photos = zip(self.convolutions(pixels), boxes, strict=True)
        return torch.stack([self.head(box_means(*photo, bins=14)) for photo in photos])
