import re
import shutil
from pathlib import Path

import evaluate
import numpy as np
import pytest
from PIL import Image

import dhpv
from dhpv.scoring import score, score_images, scores
from dhpv.scoring.grounding import grounding
from dhpv.scoring.slips import Slips

PREDICTIONS = ["A dog runs on the grass.", "Two boats lie in a harbor.", "A man is on a red bus."]
REFERENCES = ["A brown dog runs on the grass.", ["Two boats are in a harbor.", "Boats."], ["A red bus stops."]]
NAMES = ["cider", "bleu", "rouge_l"]


@pytest.fixture(autouse=True)
def metric_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate.config, "HF_METRICS_CACHE", tmp_path / "metrics")


@pytest.fixture
def combined():
    return evaluate.combine([dhpv.metric_path(name) for name in NAMES])


def test_combined_modules_equal_score_however_the_rows_arrive(combined):
    expected = score(PREDICTIONS, REFERENCES)
    assert combined.compute(predictions=PREDICTIONS, references=REFERENCES) == expected
    combined.add_batch(predictions=PREDICTIONS[:2], references=REFERENCES[:2])
    combined.add(prediction=PREDICTIONS[2], reference=REFERENCES[2])
    assert combined.compute() == expected


def test_options_reach_the_metric(combined):
    options = {"corpus": REFERENCES, "sigma": None}
    result = combined.compute(predictions=PREDICTIONS[:1], references=REFERENCES[:1], per_image=True, **options)
    for key, values in score_images(PREDICTIONS, REFERENCES, sigma=None).per_image().items():
        assert result[f"{key}_per_image"] == [result[key]] == pytest.approx(values[:1])
    with pytest.raises(TypeError, match="sigmas"):
        combined.compute(predictions=PREDICTIONS, references=REFERENCES, sigmas=3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "nothing to score"),
        ({"predictions": [], "references": []}, "predictions is empty"),
        ({"predictions": PREDICTIONS}, "references must be a list"),
        ({"predictions": PREDICTIONS, "references": REFERENCES[:2]}, "3 predictions, but references for 2"),
        ({"predictions": ["a", 7], "references": ["a", "b"]}, r"predictions\[1\] must be a string"),
        ({"predictions": PREDICTIONS[:1], "references": REFERENCES[:1]}, "needs a corpus"),
    ],
)
def test_bad_input_names_its_cause_and_leaves_nothing_behind(inputs, message):
    cider = evaluate.load(dhpv.metric_path("cider"))
    with pytest.raises(ValueError, match=message):
        cider.compute(**inputs)
    for prediction, reference in zip(PREDICTIONS, REFERENCES, strict=True):
        cider.add(prediction=prediction, reference=reference)
    assert cider.compute() == score(PREDICTIONS, REFERENCES, ["cider"])


@pytest.mark.parametrize("name", [*NAMES, "meteor", "chair", "slips", "grounding"])
def test_a_copied_folder_loads_and_runs_the_example_on_its_card(name, tmp_path, monkeypatch, tiny_bases):
    folder = Path(shutil.copytree(dhpv.metric_path(name), tmp_path / name))
    monkeypatch.setattr(dhpv, "metric_path", lambda name: str(tmp_path / name))
    # The jar itself is slow to start, and has its own test. These are its counts for a perfect match of two words.
    monkeypatch.setattr(scores, "meteor_command", lambda: [])
    monkeypatch.setattr(scores, "meteor_counts", lambda *texts: np.array([[2, 2, 0, 0, 2, 2, *[0] * 15, 2, 2]] * 2))

    (example,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(encoding="utf-8"), re.DOTALL)
    example = example.replace("photos=", f"judge={str(tiny_bases['smolvlm'])!r}, photos=")
    namespace = {}
    exec(example.replace("metric.compute", "result = metric.compute"), namespace)
    assert namespace["result"]
    keys = {"chair": ("chair", "object_recall"), "slips": Slips._fields}.get(name, name)
    assert all(key.startswith(keys) and value > 0 for key, value in namespace["result"].items())
    assert (folder / "requirements.txt").read_text().startswith("dhpv")


def test_chair_and_slips_combine_with_the_others_however_the_rows_arrive():
    modules = evaluate.combine([dhpv.metric_path(name) for name in ("cider", "chair", "slips")])
    predictions = [*PREDICTIONS[:2], "A man is on a red bus. The bus is blue."]
    objects = [[], ["boat", "bird"], ["car"]]  # the references add a dog and a bus
    expected = score(predictions, REFERENCES, ["cider"])
    expected |= {"chair_s": 1 / 3, "chair_i": 1 / 5, "object_recall": 3 / 5}
    expected |= {"colour_changes": 1 / 3, "person_changes": 0, "reintroductions": 0}
    assert modules.compute(predictions=predictions, references=REFERENCES, objects=objects, sigma=6) == expected
    for prediction, reference, kinds in zip(predictions, REFERENCES, objects, strict=True):
        modules.add(prediction=prediction, reference=reference, objects=kinds)
    result = modules.compute(per_image=True)
    assert result.items() >= expected.items()
    assert result["chair_s_per_image"] == result["colour_changes_per_image"] == [0, 0, 1]


def test_grounding_combines_and_takes_photos_as_they_are_now(tiny_bases, photo_folder):
    first, second, third = sorted(photo_folder.glob("*.png"))[::5][:3]
    edited = Image.open(third)
    edited.paste("black", (0, 0, 40, 40))
    photos, judge = [first, second.read_bytes(), edited], tiny_bases["smolvlm"]
    expected = score(PREDICTIONS, REFERENCES, ["cider"]) | grounding(PREDICTIONS, photos, judge)
    modules = evaluate.combine([dhpv.metric_path(name) for name in ("cider", "grounding")])
    assert modules.compute(predictions=PREDICTIONS, references=REFERENCES, photos=photos, judge=judge) == expected
    for prediction, reference, photo in zip(PREDICTIONS, REFERENCES, photos, strict=True):
        modules.add(prediction=prediction, reference=reference, photos=photo)
    assert modules.compute(judge=judge, sigma=6) == expected


def test_meteor_without_java_is_refused_at_load(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OSError, match="METEOR needs Java"):
        evaluate.load(dhpv.metric_path("meteor"))


def test_unknown_metric_has_no_path():
    with pytest.raises(ValueError, match="unknown metric 'spice'"):
        dhpv.metric_path("spice")
