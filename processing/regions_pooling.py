"""Boxes, and the means of a feature map over them. A box is (left, top, right, bottom) in 0..1."""

import torch
from torch import Tensor

PYRAMID_LEVELS = (1, 2, 3, 6)
NUM_REGIONS = sum(level**2 for level in PYRAMID_LEVELS)  # 50, as in the paper


def pyramid_boxes(levels: tuple[int, ...] = PYRAMID_LEVELS) -> Tensor:
    """Square grids of these sides in reading order. By default (50, 4): the whole photo, then 2x2, 3x3 and 6x6."""
    return torch.tensor(
        [
            [column / level, row / level, (column + 1) / level, (row + 1) / level]
            for level in levels
            for row in range(level)
            for column in range(level)
        ]
    )


def box_means(feature_map: Tensor, boxes: Tensor, bins: int = 1) -> Tensor:
    """The mean of a (channels, height, width) map over each of `bins` x `bins` parts of each (N, 4) box.

    A cell counts by the exact area that the part covers of it. Returns (N, channels, bins, bins).
    """
    _, height, width = feature_map.shape
    left, top, right, bottom = boxes.cpu().double().unbind(1)
    rows = _cell_shares(top, bottom, height, bins).to(feature_map)
    columns = _cell_shares(left, right, width, bins).to(feature_map)
    return torch.einsum("njw,nicw->ncij", columns, torch.einsum("nih,chw->nicw", rows, feature_map))


def _cell_shares(start: Tensor, end: Tensor, cells: int, bins: int) -> Tensor:
    """(N, bins, cells): the share that each cell has in each of the equal parts of N intervals."""
    edges = cells * torch.lerp(start[:, None], end[:, None], torch.linspace(0, 1, bins + 1, dtype=start.dtype))
    covered = (edges[..., None] - torch.arange(cells)).clamp(0, 1)
    overlap = covered.diff(dim=1)
    return overlap / overlap.sum(-1, keepdim=True)
