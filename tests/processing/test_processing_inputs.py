import base64

import numpy as np
import pytest
import torch
from PIL import Image

from dhpv.processing.processing_inputs import chat_opening, chat_photo, list_photos

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), dtype=np.uint8)
PLANES = torch.from_numpy(PIXELS).permute(2, 0, 1)


@pytest.mark.parametrize(
    "array",
    [PIXELS, PIXELS.astype(int), PIXELS / 255, PIXELS.astype(np.float32), PLANES, (PLANES / 255).requires_grad_()],
)
def test_arrays_of_any_layout_and_scale_are_the_same_photo(array):
    for images, count in [(array, 1), ([array] * 2, 2), ([[array]] * 2, 2), (array[None][[0, 0, 0]], 3)]:
        assert [np.asarray(photo).tolist() for photo in list_photos(images)] == [PIXELS.tolist()] * count


def test_grey_and_transparent_arrays_keep_their_channels():
    arrays = [PIXELS[..., 0], PLANES[:1], np.dstack([PIXELS, PIXELS[..., 0]])]
    assert [(photo.mode, photo.size) for photo in list_photos(arrays)] == [("L", (7, 5))] * 2 + [("RGBA", (7, 5))]


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (PLANES / 127.5 - 1, "before they are normalised"),
        ((PLANES / 255 - 0.45) / 0.22, "before they are normalised"),
        (PIXELS.astype(np.uint16) * 257, "from 0 to 255"),
        (np.full((5, 7), np.nan), "from nan"),
        (np.zeros((5, 7, 2)), "1, 3 or 4 channels"),
        (np.zeros(5), "1, 3 or 4 channels"),
        ([[Image.new("L", (1, 1))] * 2, []], "one photo, not 2"),
    ],
)
def test_what_is_no_photo_is_refused(images, message):
    with pytest.raises(ValueError, match=message):
        list_photos(images)


def asking(*parts):
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": list(parts)}]


def test_a_chats_photo_and_opening():
    encoded = base64.b64encode(b"photo").decode()
    for key in ("image", "url", "path"):
        assert chat_photo(asking({"type": "image", key: "a.jpg"})) == "a.jpg"
    assert chat_photo(asking({"type": "image", "base64": encoded})) == b"photo"
    assert (
        chat_photo(asking({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded}"}})) == b"photo"
    )
    chat = asking({"type": "text", "text": "Describe it."})
    assert (chat_opening(chat), chat_opening([*chat, {"role": "assistant", "content": "A cat"}])) == ("", "A cat")
    with pytest.raises(ValueError, match="one photo, not 0"):
        chat_photo(chat)
    with pytest.raises(ValueError, match="needs an"):
        chat_photo(asking({"type": "image"}))
