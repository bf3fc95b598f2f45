import sys

import pytest

from dhpv.scoring import meteor, score, score_images

# A prediction, its references, and its score from pycocoevalcap's METEOR.
CASES = [
    ("The hound is running on a grass.", ["A dog runs on the big grass."], 0.2924586309866613),
    ("A cat sits\r\non a mat.", ["A bird.", "A cat sits on a mat."], 1.0),
    ("A man rides a bike ||| near a café.", ["A person is riding a bicycle close to a café."], 0.3479007424000604),
    ("", ["A dog."], 0.0),
    ("A dog.", [""], 0.0),
    ("Zebras", ["Two boats"], 0.0),
]
OVERALL = 0.33018878584680506
PREDICTIONS, REFERENCES, SCORES = zip(*CASES, strict=True)


def fake_java(folder, script):
    (folder / "java").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "java").chmod(0o755)


def test_equals_pycocoevalcap_under_a_decimal_comma_locale(java, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE -Dfile.encoding=US-ASCII")
    scores = score_images(PREDICTIONS, REFERENCES, ["meteor"])
    assert scores.per_image()["meteor"] == pytest.approx(SCORES, abs=1e-12)
    assert scores.overall() == pytest.approx({"meteor": OVERALL}, abs=1e-12)


@pytest.mark.parametrize("missing", ["java", "working java", "jar"])
def test_what_is_missing_is_said_in_one_line_and_the_rest_still_runs(missing, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    if missing == "working java":
        fake_java(tmp_path, "exit 1")
    if missing == "jar":
        monkeypatch.setattr(meteor, "find_spec", lambda name: None)
    advice = "pip install" if missing == "jar" else "needs Java"

    assert list(score(PREDICTIONS, REFERENCES, ["meteor", "rouge_l"])) == ["rouge_l"]
    (line,) = caplog.text.splitlines()
    assert advice in line
    with pytest.raises(OSError, match=advice):
        score(PREDICTIONS, REFERENCES, ["meteor"])


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in for Java is a shell script")
def test_a_jar_that_dies_gives_its_reason_and_no_score(monkeypatch, tmp_path):
    fake_java(tmp_path, '[ "$1" = -version ] || { echo OutOfMemoryError >&2; exit 1; }')
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OSError, match="stopped after 0 of 6 predictions: OutOfMemoryError"):
        score(PREDICTIONS, REFERENCES, ["meteor"])
