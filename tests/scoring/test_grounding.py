import numpy as np
import pytest
from PIL import Image, ImageCms

from dhpv.processing.photos import read_photo
from dhpv.scoring.grounding import grounding, grounding_images, upright_rgb
from dhpv.scoring.judge import Judge


@pytest.fixture(scope="module")
def judge(tiny_bases, device):
    return Judge(str(tiny_bases["smolvlm"]), device)


def test_sentences_are_pooled_and_each_meets_its_own_photo(judge, photo_folder):
    red, blue = photo_folder / "red_left.png", photo_folder / "blue_top.png"
    first = judge(judge.image_tokens(Image.open(red)), ["A wall.", "A wall. It is red.", "No door."])
    second = judge(judge.image_tokens(Image.open(blue)), ["A wall."])
    assert abs(first[0] - second[0]) > 1e-3
    texts = ["A wall. It is red.\nNo door.", "A wall.", " "]
    scores = grounding_images(texts, [red, blue.read_bytes(), Image.open(red)], judge)
    assert scores.overall() == pytest.approx({"grounding": np.mean(first + second)})
    assert scores.per_image()["grounding"] == pytest.approx([np.mean(first), second[0], 0])


def test_a_photo_is_seen_upright_and_on_white(tmp_path):
    stored = Image.new("RGBA", (2, 1))
    stored.putpixel((0, 0), (255, 0, 0, 255))
    tags = Image.Exif()
    tags[274] = 6  # turn right
    stored.save(tmp_path / "photo.png", exif=tags)
    seen = upright_rgb(tmp_path / "photo.png")
    assert np.asarray(seen).tolist() == np.asarray(upright_rgb(seen)).tolist() == [[[255, 0, 0]], [[255, 255, 255]]]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied_once_as_the_command_applies_it(mode, tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_for_blue = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    path, red = tmp_path / "photo.png", Image.new("RGB", (1, 1), "red").convert(mode)
    for profile, expected in ((red_for_blue, (0, 0, 255)), (b"damaged", (255, 0, 0))):
        red.save(path, icc_profile=profile)
        for seen in (upright_rgb(path), upright_rgb(upright_rgb(path)), read_photo(path)):
            assert seen.getpixel((0, 0)) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(
    ("photos", "message"),
    [
        ("photo.jpg", "photos must be a list"),
        ([b"", b""], "1 predictions, but photos for 2"),
        ([None], r"photos\[0\] must be a PIL image"),
        (["absent.jpg"], r"photos\[0\]: there is no file absent.jpg"),
        ([b"text"], r"photos\[0\] cannot be read"),
        ([Image.new("I;16", (4, 4))], "more than 8 bits"),
    ],
)
def test_bad_photos_are_named(judge, photos, message):
    with pytest.raises(ValueError, match=message):
        grounding(["A wall."], photos, judge)
