import random

import pytest
from PIL import Image, PngImagePlugin

from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.processing.sources.splits import pick_split


@pytest.fixture
def split_ids(tmp_path):
    def split_ids(rows, **options):
        lines = [f"{name},{split},Some text." for name, split in rows]
        (tmp_path / "sheet.csv").write_text("\n".join(["file_name,split,text", *lines]))
        splits = read_paragraphs(tmp_path / "sheet.csv", **options)
        return {split: {record.image_id for record in records} for split, records in splits.items()}

    return split_ids


def unsplit(count):
    return [(f"{number}.jpg", "") for number in range(count)]


@pytest.mark.parametrize(("count", "drawn"), [(1, 0), (2, 1), (5, 2), (200, 20), (12_000, 1000)])
def test_a_tenth_is_drawn_for_validation_within_bounds(count, drawn, split_ids):
    splits = split_ids(unsplit(count))
    assert (len(splits["train"]), len(splits.get("validation", []))) == (count - drawn, drawn)


def test_the_draw_depends_on_the_seed_and_not_on_order_or_photos(split_ids, tmp_path):
    rows = unsplit(100)
    first = split_ids(rows)
    random.Random(0).shuffle(rows)
    for name, _ in rows[:50]:
        (tmp_path / name).write_text(name)
    assert split_ids(rows) == first
    assert split_ids(rows, seed=1) != first
    assert list(split_ids(rows, validation_share=0)) == ["train"]


def test_the_draw_leaves_given_splits_alone(split_ids):
    assert split_ids([*unsplit(20), ("a.jpg", "Val")])["validation"] == {"a"}
    splits = split_ids([*unsplit(20), ("a.jpg", "TEST")])
    assert splits["test"] == {"a"} and len(splits["validation"]) == 2


def test_a_photo_listed_in_two_splits_is_held_out(split_ids, caplog):
    rows = [("a.jpg", "train"), ("a.jpg", "test"), ("b.jpg", "val"), ("b.jpg", "train"), ("c.jpg", "train")]
    assert split_ids(rows) == {"train": {"c"}, "validation": {"b"}, "test": {"a"}}
    assert "listed in two splits and kept in the more held-out one: 2" in caplog.text


def test_a_copy_of_a_held_out_photo_is_left_out(split_ids, tmp_path, caplog):
    start = "x" * 10_000
    for name, content in {"a": start + "1", "copy": start + "1", "alike": start + "2", "b": "b"}.items():
        (tmp_path / f"{name}.jpg").write_text(content)
    rows = [("copy.jpg", "train"), ("alike.jpg", "train"), ("b.jpg", "val"), ("a.jpg", "test")]
    assert split_ids(rows) == {"train": {"alike"}, "validation": {"b"}, "test": {"a"}}
    assert "a held-out split has a copy: 1" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_no_content_lands_in_two_splits(seed, split_ids, tmp_path):
    draw = random.Random(seed)
    content = {str(number): str(draw.randrange(30)) for number in range(60)}
    for name, text in content.items():
        (tmp_path / f"{name}.jpg").write_text(text)
    rows = [(f"{draw.randrange(60)}.jpg", draw.choice(["", "", "train", "train", "test"])) for _ in range(100)]
    contents = [{content[name] for name in names} for names in split_ids(rows, validation_share=0.3).values()]
    assert len(contents) == 3
    assert sum(map(len, contents)) == len(set().union(*contents)) == len({content[name[:-4]] for name, _ in rows})


@pytest.mark.parametrize("ending", ["jpg", "png", "webp", "tif"])
def test_a_copy_with_other_metadata_is_left_out(ending, split_ids, tmp_path):
    photo = Image.frombytes("RGB", (64, 64), random.Random(0).randbytes(64 * 64 * 3))
    photo.save(tmp_path / f"a.{ending}")
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x013B] = "An artist " * 500
    text.add_text("Rating", "5")
    photo.save(copy := tmp_path / f"copy.{ending}", exif=exif, pnginfo=text, comment="Edited")
    if ending == "jpg":
        copy.write_bytes(copy.read_bytes() + b"a phone's trailer")
    photo.paste("red", (56, 56, 64, 64))
    photo.save(tmp_path / f"alike.{ending}")
    rows = [(f"copy.{ending}", "train"), (f"alike.{ending}", "train"), (f"a.{ending}", "val")]
    assert split_ids(rows) == {"train": {"alike"}, "validation": {"a"}}


def given_splits(source, **options):
    splits = read_paragraphs(source, validation_share=0, **options)
    return "".join(sorted(f"{r.image_id}:{split[:2]} " for split, records in splits.items() for r in records)).strip()


@pytest.mark.parametrize(
    ("first", "second", "split"),
    [
        ("Oslo", "Val d'Isere", "tr"),
        ("Training camp", "Test drive", "tr"),
        ("Oslo", "dev_conference", "tr"),
        ("train", "Val Thorens", "tr"),
        ("train2017", "val2017", "va"),
        ("birds train", "birds test", "te"),
        ("train", "test_unseen", "te"),
        ("images", "Test Set", "te"),
    ],
)
def test_a_folders_name_is_a_split_only_on_evidence(first, second, split, tmp_path, caplog):
    for album, name in {first: "a", second: "b"}.items():
        (tmp_path / album).mkdir()
        (tmp_path / album / "metadata.csv").write_text(f"file_name,text\n{name}.jpg,Some text.")
    assert given_splits(tmp_path) == f"a:tr b:{split}"
    assert (f"from the name {second!r}" in caplog.text) == (split != "tr")
    assert given_splits(tmp_path, guess_splits=False) == "a:tr b:tr"


@pytest.mark.parametrize(
    ("columns", "first", "second", "options", "split"),
    [
        ("valid", "no", "yes", {}, "tr"),
        ("valid", "no", "yes", {"split_column": "valid"}, "va"),
        ("eval", "good", "poor", {}, "tr"),
        ("train,valid", "1,0", "0,1", {}, "va"),
        ("train,val,valid", "1,0,1", "0,1,1", {}, "va"),
        ("train,test", "1,0", "0,1", {"guess_splits": False}, "tr"),
        ("Set", "Paris", "Bern", {}, "tr"),
        ("Set", "train", "test", {}, "te"),
        ("Set", "Paris", "Test", {"guess_splits": False}, "tr"),
        ("split", "train", "test", {"guess_splits": False}, "te"),
    ],
)
def test_a_column_is_a_split_only_on_evidence(columns, first, second, options, split, tmp_path):
    (path := tmp_path / "sheet.csv").write_text(f"image,text,{columns}\na.jpg,One.,{first}\nb.jpg,Two.,{second}")
    assert given_splits(path, **options) == f"a:tr b:{split}"


def test_a_split_is_picked_by_a_users_name():
    splits = {"train": 1, "validation": 2}
    assert [pick_split(splits, name) for name in ("train", "val", "Validation")] == [1, 2, 2]
    with pytest.raises(ValueError, match="no split 'test', only train, validation"):
        pick_split(splits, "test")
