import base64
import re
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import pytest
from PIL import Image

from dhpv.processing.features.files import read_feature_files

# Two boxes on a photo of 360 x 180 pixels, in 0..1, in pixels, and as DenseCap writes them.
BOXES = np.array([[0, 0, 1, 1], [0.25, 0.5, 0.75, 1]], dtype=np.float32)
PIXEL_BOXES = np.array([[0, 0, 360, 180], [90, 90, 270, 180]], dtype=np.float32)
DENSECAP_BOXES = np.array([[0, 0, 720, 360], [180, 180, 360, 180]], dtype=np.float32)
FEATURES = dict(zip(["9", "007"], np.random.default_rng(0).random((2, 2, 6), dtype=np.float32), strict=True))


def save_photos(folder, size=(360, 180)):
    (folder / "images").mkdir()
    for image_id in FEATURES:
        Image.new("RGB", size).save(folder / f"images/{image_id}.jpg")


def densecap(folder):
    with h5py.File(folder / "im2p_val_output.h5", "w") as file:
        file["feats"] = list(FEATURES.values())
        file["boxes"] = [DENSECAP_BOXES] * 2
    (folder / "imgs_val_path.txt").write_text("".join(f"/data/VG_100K/{name}.jpg\r\n" for name in FEATURES) + "\n")
    return folder / "im2p_val_output.h5"


def tsv_line(image_id, features, boxes=PIXEL_BOXES, count=None, spell=bytes.decode):
    arrays = [spell(base64.b64encode(array.tobytes())) for array in (boxes, features)]
    return "\t".join([image_id, "360", "180", str(count or len(boxes)), *arrays]) + "\n"


def tsv(folder):
    (folder / "features.tsv").write_text("".join(tsv_line(*item) for item in FEATURES.items()))
    return folder / "features.tsv"


def tsv_in_parts_by_python_3(folder):
    for part, item in enumerate(FEATURES.items()):
        header = "image_id\timage_w\timage_h\tnum_boxes\tboxes\tfeatures\r\n"
        (folder / f"train.tsv.{part}").write_text(header + tsv_line(*item, spell=str) + "\n")
    return folder


def npz(folder):
    for kind in ("att", "box"):
        (folder / f"parabu_{kind}").mkdir()
    for image_id, features in FEATURES.items():
        np.savez_compressed(folder / f"parabu_att/{image_id}.npz", feat=features)
        np.save(folder / f"parabu_box/{image_id}.npy", PIXEL_BOXES)
    (folder / "parabu_att/._9.npz").write_text("")
    return folder / "parabu_att"


@pytest.mark.parametrize("write", [densecap, tsv, tsv_in_parts_by_python_3, npz])
@pytest.mark.parametrize("by_folder", [False, True])
def test_every_format_gives_the_same_regions(write, by_folder, tmp_path):
    save_photos(tmp_path)
    path = write(tmp_path)
    images = list(read_feature_files(tmp_path if by_folder else path))
    assert sorted(image_id for image_id, _, _ in images) == ["007", "9"]
    for image_id, features, boxes in images:
        np.testing.assert_array_equal(features, FEATURES[image_id], strict=True)
        np.testing.assert_array_equal(boxes, BOXES, strict=True)


@pytest.mark.parametrize("write", [densecap, npz])
def test_boxes_are_left_out_when_the_images_size_is_unknown(write, tmp_path, caplog):
    assert [boxes for _, _, boxes in read_feature_files(write(tmp_path))] == [None, None]
    assert "2 of 2 images come without boxes" in caplog.text


def test_a_reduced_copy_does_not_pass_for_the_size(tmp_path):
    save_photos(tmp_path, size=(180, 90))
    assert [boxes for _, _, boxes in read_feature_files(npz(tmp_path))] == [None, None]


def test_region_counts_may_vary(tmp_path):
    lines = [tsv_line(str(k), np.ones((k, 6), np.float32), np.ones((k, 4), np.float32)) for k in (10, 100)]
    (tmp_path / "a.tsv").write_text("".join(lines))
    np.savez(tmp_path / "grid.npz", feat=np.ones((3, 3, 6), np.float16))
    assert [features.shape for _, features, _ in read_feature_files(tmp_path)] == [(9, 6), (10, 6), (100, 6)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (tsv_line("1", FEATURES["9"])[:-8], "damaged"),
        (tsv_line("1", FEATURES["9"], count=3), "do not fit 3 boxes"),
        (tsv_line("1", FEATURES["9"] * np.nan), "NaN"),
        (tsv_line("1", FEATURES["9"]).replace("360", "0", 1), "not an image's size"),
        ("a.jpg\tA cat.\n", "found 2 cells"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_counted_named_and_left_out(line, cause, tmp_path, caplog):
    path = tsv(tmp_path)
    path.write_text(line.rstrip() + "\n" + path.read_text())
    assert [image_id for image_id, _, _ in read_feature_files(path)] == list(FEATURES)
    assert re.search(rf"features\.tsv: 1 of 3 rows .*\n  line 1 \(image '(1|a.jpg)'\): .*{cause}", caplog.text)
    path.write_text(line)
    with pytest.raises(ValueError, match=rf"features\.tsv, line 1 .*{cause}"):
        list(read_feature_files(path))


def test_many_bad_lines_are_refused_at_once(tmp_path):
    path = tsv(tmp_path)
    path.write_text(path.read_text() + "7\t360\n" * 500)
    with pytest.raises(ValueError, match="11 of its first 13 rows are damaged, such as line 3"):
        list(read_feature_files(path))


def test_an_npz_file_may_call_its_features_z(tmp_path):
    np.savez_compressed(tmp_path / "9.npz", z=FEATURES["9"])
    [(_, features, _)] = read_feature_files(tmp_path)
    np.testing.assert_array_equal(features, FEATURES["9"], strict=True)


def test_densecap_needs_its_own_list_of_photos(tmp_path):
    path = densecap(tmp_path)
    (tmp_path / "imgs_val_path.txt").write_text("9.jpg\n")
    with pytest.raises(ValueError, match=r"it has 2 images, but imgs_val_path\.txt lists 1"):
        list(read_feature_files(path))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=r"output\.h5: not a readable HDF5 file"):
        list(read_feature_files(path))
    (tmp_path / "imgs_val_path.txt").unlink()
    with pytest.raises(FileNotFoundError, match=r"needs imgs_val_path\.txt"):
        list(read_feature_files(path))


class Marker:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["parabu_att/9.npz", "parabu_box/9.npy"])
def test_nothing_is_unpickled(name, tmp_path):
    folder, objects = npz(tmp_path), np.array([Marker(tmp_path / "unpickled")])
    if name.endswith("npz"):
        np.savez(tmp_path / name, feat=objects)
    else:
        np.save(tmp_path / name, objects)
    with pytest.raises(ValueError, match=f"{name}: not a readable array"):
        list(read_feature_files(folder))
    assert not (tmp_path / "unpickled").exists()


def test_other_files_are_refused(tmp_path):
    with pytest.raises(ValueError, match="no features here"):
        list(read_feature_files(tmp_path))
    np.savez(tmp_path / "1.npz", x=FEATURES["9"])
    with pytest.raises(ValueError, match=r"1\.npz: it has no array named 'feat'"):
        list(read_feature_files(tmp_path))


UNDER_A_CAP = """
import resource, sys, h5py
from dhpv.processing.features.files import read_feature_files

used = next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith("VmData"))
resource.setrlimit(resource.RLIMIT_DATA, (used + 40_000_000,) * 2)
for path in sys.argv[1:]:
    try:
        print(sum(features.nbytes for _, features, _ in read_feature_files(path)))
    except ValueError as error:
        print(str(error).rpartition(": ")[2])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_files_larger_than_a_memory_cap_of_40_mb_stream_and_oversized_images_are_refused(tmp_path):
    for name, shape in (("large", (1000, 50, 4096)), ("oversized", (1, 50_000, 4096))):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset("feats", shape, "f4")
        (tmp_path / f"{name}.txt").write_text("\n".join(map(str, range(shape[0]))))
    line = tsv_line("1", np.ones((100, 2048), np.float32), np.ones((100, 4), np.float32))
    (tmp_path / "large.tsv").write_text(line * 100)
    (tmp_path / "large_att").mkdir()
    np.savez_compressed(first := tmp_path / "large_att/0.npz", feat=np.ones((100, 2048), np.float32))
    for number in range(1, 100):
        first.with_stem(str(number)).write_bytes(first.read_bytes())
    with zipfile.ZipFile(tmp_path / "oversized.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("feat.npy", bytes(70_000_000))

    names = ["large.h5", "large.tsv", "large_att", "oversized.h5", "oversized.npz"]
    output = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, *names], cwd=tmp_path, text=True)
    refusal = "over the limit of 8,000,000 numbers an image"
    assert output.splitlines() == ["819200000", "81920000", "81920000", refusal, refusal]
