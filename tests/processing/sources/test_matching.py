import pytest

from dhpv.processing.sources.matching import match_results
from dhpv.processing.sources.records import Record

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
