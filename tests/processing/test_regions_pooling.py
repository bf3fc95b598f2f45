import pytest
import torch

from dhpv.processing.regions_pooling import box_means, pyramid_boxes


def test_the_pyramid_is_four_tilings_in_reading_order():
    boxes = pyramid_boxes()
    assert boxes.shape == (50, 4)
    assert boxes[:3].tolist() == [[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5]]
    assert (boxes[:, 2:] - boxes[:, :2]).prod(1).sum().item() == pytest.approx(4)


def test_a_cell_counts_by_the_area_covered(tensor):
    feature_map = tensor([[[1.0, 2.0], [3.0, 4.0]]])
    boxes = torch.tensor([[0, 0, 0.75, 0.5], [0.6, 0.6, 0.7, 0.7], [0.25, 0.25, 1, 1]])
    expected = [(1 + 2 / 2) / 1.5, 4, (1 / 4 + 2 / 2 + 3 / 2 + 4) / 2.25]
    assert box_means(feature_map, boxes).flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize("bins", [1, 2])
def test_means_equal_plain_pooling_of_an_enlarged_map(bins, device):
    generator = torch.Generator().manual_seed(bins)
    feature_map = torch.randn(3, 5, 7, generator=generator)
    enlarged = feature_map.repeat_interleave(28, 1).repeat_interleave(20, 2)  # 140 x 140
    corners = 2 * torch.randint(0, 35, (20, 2), generator=generator)
    boxes = torch.cat([corners, corners + 2 * torch.randint(1, 36, (20, 2), generator=generator)], 1)
    plain = [torch.nn.functional.adaptive_avg_pool2d(enlarged[:, y0:y1, x0:x1], bins) for x0, y0, x1, y1 in boxes]
    torch.testing.assert_close(
        box_means(feature_map.to(device), boxes / 140, bins).cpu(), torch.stack(plain), atol=1e-4, rtol=0
    )
