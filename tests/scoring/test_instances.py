import json

import pytest

from dhpv.scoring.instances import read_instances

INSTANCES = {
    "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8.0}],
    "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "Hot_Dog"}, {"id": 3, "name": "okapi"}],
    "annotations": [{"image_id": image, "category_id": category} for image, category in [(7, 1), ("7", 2), (7.0, 1.0)]],
}


def test_each_image_has_each_of_its_kinds_once(tmp_path):
    (path := tmp_path / "instances.json").write_text(json.dumps(INSTANCES))
    assert read_instances(path) == {"7": ("a.jpg", ["hot dog", "person"]), "8": (None, [])}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"categories": None}, "lists no `categories`"),
        ({"annotations": []}, "lists no `annotations`"),
        ({"annotations": [{"image_id": 7, "caption": "A dog."}]}, r"annotations\[0\] has no `category_id`"),
        ({"annotations": [{"image_id": 9, "category_id": 1}]}, "image 9, which `images` lacks"),
        ({"annotations": [{"image_id": 7, "category_id": 4}]}, "category 4, which `categories` lacks"),
        ({"annotations": [{"image_id": 7, "category_id": 3}]}, "'okapi' is none of COCO's"),
        ({"images": [{"id": 7, "file_name": name} for name in "ab"]}, "two images have the id 7"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(changes, message, tmp_path):
    (path := tmp_path / "bad.json").write_text(json.dumps(INSTANCES | changes))
    with pytest.raises(ValueError, match=rf"bad\.json: .*{message}"):
        read_instances(path)


@pytest.mark.parametrize("content", [b"", b'{"images": [', b'"\xe9"', b"[" * 100_000], ids=len)
def test_a_file_that_is_not_json_is_named(content, tmp_path):
    (path := tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ValueError, match=r"bad\.json: not valid JSON"):
        read_instances(path)
