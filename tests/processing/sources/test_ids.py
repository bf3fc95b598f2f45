import json

import pytest

from dhpv.processing.sources.paragraphs import read_paragraphs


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
