"""Boxes proposed by a pretrained object detector."""

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForObjectDetection

from .regions_networks import InputFormat, load_pretrained, read_config
from .regions_pooling import NUM_REGIONS

MAX_OVERLAP = 0.7
MIN_SIDE = 0.01

# DETR's checkpoints name their ResNet-50 as timm does. These renamings load it into transformers' own ResNet.
_RESNET = r"(?:conv_encoder\.)?model\."
TIMM_TO_TRANSFORMERS = {
    rf"backbone\.{_RESNET}{old}\.": f"backbone.model.{new}."
    for old, new in [
        ("conv1", "embedder.embedder.convolution"),
        ("bn1", "embedder.embedder.normalization"),
        *(
            (rf"layer{stage + 1}\.(\d+)\.{part}", rf"encoder.stages.{stage}.layers.\1.{renamed}")
            for stage in range(4)
            for part, renamed in [
                (r"downsample\.0", "shortcut.convolution"),
                (r"downsample\.1", "shortcut.normalization"),
                *((f"conv{layer + 1}", f"layer.{layer}.convolution") for layer in range(3)),
                *((f"bn{layer + 1}", f"layer.{layer}.normalization") for layer in range(3)),
            ]
        ),
    ]
}


class Detector(nn.Module):
    """A DETR whose queries, ranked by their chance of being any object at all, stand in for region proposals."""

    def __init__(self, name: str, revision: str, image_size: int) -> None:
        super().__init__()
        saved = read_config(name, revision)
        if saved.get("model_type") != "detr" or saved["num_queries"] < NUM_REGIONS:
            raise ValueError(f"{name}: boxes are 'pyramid' or a DETR detector with {NUM_REGIONS} queries or more")
        renaming = None
        if saved.get("backbone_config") is None:
            if saved.get("backbone") != "resnet50" or saved.get("dilation"):
                raise ValueError(f"{name}: of the DETRs saved with a timm backbone, only plain ResNet-50 is supported")
            saved["backbone_config"] = {"model_type": "resnet", "out_features": ["stage4"]}
            renaming = TIMM_TO_TRANSFORMERS
        config = AutoConfig.for_model(**saved)
        self.network = load_pretrained(AutoModelForObjectDetection, name, revision, config=config, key_mapping=renaming)
        self.network.to(memory_format=torch.channels_last)
        self.input_format = InputFormat.from_pretrained(name, revision, image_size)

    def forward(self, pixels: Tensor) -> Tensor:
        """(photos, 50, 4) boxes, the likeliest first."""
        detected = self.network(pixel_values=pixels)
        objectness = -detected.logits.log_softmax(-1)[..., -1].cpu()  # the last class is "no object"
        centres, sides = detected.pred_boxes.cpu().split(2, dim=2)
        sides = sides.clamp(min=MIN_SIDE)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=2).clamp(0, 1)
        return torch.stack([choose_boxes(*photo, NUM_REGIONS) for photo in zip(boxes, objectness, strict=True)])


def choose_boxes(boxes: Tensor, scores: Tensor, count: int) -> Tensor:
    """Non-maximum suppression that always gives `count` boxes: suppressed ones fill any places left, best first."""
    boxes = boxes[scores.argsort(descending=True, stable=True)]
    shared = torch.minimum(boxes[:, None, 2:], boxes[:, 2:]) - torch.maximum(boxes[:, None, :2], boxes[:, :2])
    intersection = shared.clamp(min=0).prod(-1)
    area = intersection.diagonal()
    overlaps = (intersection / (area[:, None] + area - intersection) > MAX_OVERLAP).tolist()
    kept: list[int] = []
    suppressed: list[int] = []
    for index, overlapping in enumerate(overlaps):
        (suppressed if any(overlapping[better] for better in kept) else kept).append(index)
    return boxes[(kept + suppressed)[:count]]
