import pytest
import torch
from PIL import Image
from skimage import data

from dhpv.processing.detector import choose_boxes
from dhpv.processing.regions import RegionEncoder


def test_near_duplicates_go_last():
    # The second overlaps the first by 0.8 and the third by 0.75, but the first and third overlap by only 0.6.
    boxes = torch.tensor([[0, 0, 1, 1], [0, 0, 1, 0.8], [0, 0, 1, 0.6], [0.9, 0.9, 1, 1]])
    scores = torch.tensor([0.9, 0.8, 0.5, 0.6])
    assert torch.equal(choose_boxes(boxes, scores, 3), boxes[[0, 3, 2]])
    assert torch.equal(choose_boxes(boxes, scores, 4), boxes[[0, 3, 2, 1]])


def test_the_pretrained_detector_follows_a_cat_around_the_photo(tiny_encoder, device):
    encoder = RegionEncoder(tiny_encoder, boxes="facebook/detr-resnet-50")
    cat = Image.fromarray(data.chelsea()).resize((240, 160))
    photos = [Image.new("RGB", (480, 400), "white") for _ in range(2)]
    photos[0].paste(cat, (24, 40))
    photos[1].paste(cat, (216, 200))

    features, boxes = encoder.encode(photos, device)
    assert features.shape[:2] == boxes.shape[:2] == (2, 50)
    assert features.isfinite().all()
    assert (boxes[..., :2] >= 0).all() and (boxes[..., :2] < boxes[..., 2:]).all() and (boxes[..., 2:] <= 1).all()
    expected = torch.tensor([[0.05, 0.1, 0.55, 0.5], [0.45, 0.5, 0.95, 0.9]])
    torch.testing.assert_close(boxes[:, 0], expected, atol=0.08, rtol=0)
    assert encoder.settings["boxes_revision"] == "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"


def test_a_network_that_is_no_detector_is_refused(tiny_encoder):
    with pytest.raises(ValueError, match="'pyramid' or a DETR"):
        RegionEncoder(tiny_encoder, boxes=tiny_encoder).encode([Image.new("RGB", (8, 8))])
