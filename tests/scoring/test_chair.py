import json

import pytest

from dhpv.scoring.chair import chair, chair_images
from dhpv.scoring.instances import read_instances

PREDICTIONS = ["A man and a dog. The dog has a frisbee, a red frisbee.", "A cat on a sofa.", "A blue sky."]
OBJECTS = [["person", "dog", "dog", "car"], {"cat", "Couch"}, []]


def test_values_worked_by_hand():
    assert chair(PREDICTIONS, OBJECTS) == {"chair_s": 1 / 3, "chair_i": 2 / 7, "object_recall": 4 / 5}
    per_image = {key: values.tolist() for key, values in chair_images(PREDICTIONS, OBJECTS).per_image().items()}
    assert per_image == {"chair_s": [1, 0, 0], "chair_i": [2 / 5, 0, 0], "object_recall": [2 / 3, 1, 0]}


def test_what_references_name_is_present():
    references = [["A dog.", "Frisbees fly."], [], "A kite."]
    assert chair(PREDICTIONS, OBJECTS, references) == {"chair_s": 0, "chair_i": 0, "object_recall": 5 / 7}


def test_intervals_span_the_resamplings():
    assert chair_images(["A cat.", "A dog."], [["cat"], ["cat"]]).intervals()["chair_i"] == (0, 1)


@pytest.mark.parametrize(
    ("objects", "references", "message"),
    [
        (None, None, "objects must be a list"),
        (OBJECTS[:2], None, "3 predictions, but objects for 2"),
        (OBJECTS, ["A dog."], "3 predictions, but references for 1"),
        ([[18], [], []], None, r"objects\[0\]\[0\] must be a string"),
        ([["okapi"], [], []], None, "'okapi' is none of COCO's 80"),
    ],
)
def test_bad_input_names_its_cause(objects, references, message):
    with pytest.raises(ValueError, match=message):
        chair(PREDICTIONS, objects, references)


def test_people_rarely_invent_objects(shared_data):
    images = read_instances(shared_data / "outside/coco/instances.json")
    rows = json.loads((shared_data / "outside/coco/captions.json").read_bytes())["annotations"]
    scores = chair([row["caption"] for row in rows], [images[str(row["image_id"])].objects for row in rows])
    assert scores["chair_i"] < 0.1
    assert scores["object_recall"] > 0.3
