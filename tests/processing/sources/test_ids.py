import json

import pytest

from dhpv.processing.sources.matching import match_results
from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.processing.sources.records import Record


def coco(images, ids=None):
    annotations = [{"image_id": i, "caption": f"Text {i}."} for i in ids or [i for i, _ in images]]
    return json.dumps({"images": [{"id": i, "file_name": name} for i, name in images], "annotations": annotations})


@pytest.fixture
def read(tmp_path):
    def read(**files):
        for name, content in files.items():
            (tmp_path / name.replace("_", ".")).write_text(content)
        splits = read_paragraphs(tmp_path, validation_share=0)
        return {record.image_id: record.name for records in splits.values() for record in records}

    return read


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a_csv": "image_id,image,text\n5,x.jpg,A.\n5,y.jpg,B."}, "row 3: the id '5' is another photo's .*row 2"),
        ({"a_json": coco([(5, "x.jpg"), (5, "y.jpg")])}, "image 2: the id '5' is another photo's .*image 1"),
        ({"a_json": coco([(5, "6.jpg")], [5, 6])}, "annotation 2: the id '6' has no file name, and 6.jpg belongs"),
        ({"a_csv": "image_id,image,text\n5,6.jpg,A.\n6,,B."}, "row 3: the id '6' has no file name"),
        (dict.fromkeys(["train_csv", "val_csv"], "image_id,text\n1,A.\n2,B."), "both count from 1 to 2"),
    ],
)
def test_an_id_never_stands_for_two_photos(files, message, read):
    with pytest.raises(ValueError, match=message):
        read(**files)


def test_rows_may_spell_one_photo_differently_or_not_at_all(read):
    assert read(a_csv="image_id,image,text\n5,,A.\n5,in/x.jpg,B.\n5,X.JPG,C.\n5,x,D.") == {"5": "in/x.jpg"}


def test_splits_that_each_count_from_one_keep_their_photos_apart(read):
    names = read(train_json=coco([(1, "a.jpg"), (2, "b.jpg")]), val_json=coco([(1, "c.jpg")]))
    assert names == {"train/1": "a.jpg", "2": "b.jpg", "validation/1": "c.jpg"}


@pytest.mark.parametrize(("extra", "image_id"), [({"cocoid": 42}, "42"), ({}, "x")])
def test_karpathys_imgid_only_counts_rows(extra, image_id, read):
    row = {"filename": "x.jpg", "imgid": 0, "sentences": ["A cat."], **extra}
    assert read(rows_jsonl=json.dumps(row)) == {image_id: "x.jpg"}


NAMES = {"1": "2.jpg", "2": "1.jpg", "3": "a/x.jpg", "4": "b/x.jpg", "42": "COCO_val2014_000000000042.jpg"}
RECORDS = [Record("row", [], name, image_id) for image_id, name in NAMES.items()]


@pytest.mark.parametrize(
    ("file_names", "by", "expected"),
    [
        ({"1": "photos/1.jpg", "2": "photos/2.PNG"}, None, ["2", "1"]),
        ({"1": "", "2": ""}, "name", ["2", "1"]),
        ({"1": "", "2": ""}, "id", ["1", "2"]),
        ({"1": "", "3": ""}, None, ["1", "3"]),
        ({"b/x.jpg": "", "1": ""}, None, ["4", "2"]),
        ({"x": "in/b/x.jpg"}, None, ["4"]),
        ({"42": "val2017/000000000042.jpg"}, None, ["42"]),
        ({"000000000042": ""}, None, ["42"]),
        ({"3": "renamed.jpg"}, None, ["3"]),
    ],
)
def test_a_result_finds_its_own_photo(file_names, by, expected):
    assert list(match_results(file_names, RECORDS, "out.json", by).values()) == expected


@pytest.mark.parametrize(
    ("file_names", "message"),
    [
        ({"1": "", "2": ""}, "ambiguous: '1' is the id of 2.jpg and the name of 1.jpg"),
        ({"3": "photos/3.jpg"}, "unknown image id '3'"),
        ({"x": "x.jpg"}, "ambiguous: it fits a/x.jpg"),
        ({"c/1.jpg": "c/1.jpg", "d/1.jpg": "d/1.jpg"}, "both 'c/1.jpg' and 'd/1.jpg' fit"),
    ],
)
def test_a_result_is_never_paired_on_a_guess(file_names, message):
    with pytest.raises(ValueError, match=message):
        match_results(file_names, RECORDS, "out.json")
