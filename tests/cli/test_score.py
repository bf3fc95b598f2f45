import json
import os
import subprocess
import sys

import pytest

from dhpv.cli.main import main
from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.scoring import score, score_images

ROWS = {
    "1": ("train", "A man rides a horse on the beach."),
    "2": ("train", "A woman holds a red umbrella."),
    "3": ("test", "A brown dog runs on the grass. The sky is blue."),
    "4": ("test", "Two boats are in a harbor. The sky is grey."),
    "5": ("test", "A red bus stops on the street."),
    "007": ("test", "A cat sleeps on the grass."),
    "8": ("val", "A train stands in a station."),
}
OURS = {"3": "A dog runs on the grass.", "4": "Two boats are in the water.", "007": "A cat is on the grass."}
THEIRS = {"007": "A cat.", "5": "A bus.", "3": "A dog is brown."}


def references(ids):
    return [[ROWS[image_id][1]] for image_id in ids]


TEST_SPLIT = references(["3", "4", "5", "007"])


def entries(captions):
    return [{"image_id": int(key) if key in ("3", "4") else key, "caption": text} for key, text in captions.items()]


def write(name, content):
    with open(name, "w", encoding="utf-8") as file:  # noqa: PTH123
        json.dump(content, file)
    return name


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"{image_id},photo_{image_id}.jpg,{split},{text}" for image_id, (split, text) in ROWS.items()]
    (tmp_path / "data.csv").write_text("\n".join(["image_id,file_name,split,paragraph", *lines]))
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(results, *options, source="data.csv", status=0):
        assert main(["score", write("ours.json", results), "--references", str(source), *options]) == status
        output, errors = capsys.readouterr()
        if status:
            assert output == ""
            return errors
        return json.loads(output) if "--json" in options else output

    return run


def assert_scores(report, expected):
    assert {key: report[key] for key in expected} == pytest.approx(expected)


def test_frequencies_come_from_the_whole_split(run):
    report = run(entries(OURS), "--json")
    assert_scores(report, score(OURS.values(), references(OURS), corpus=TEST_SPLIT))
    assert (report["split"], report["images"], report["splits"]) == ("test", 3, {"test": {"scored": 3, "total": 4}})
    assert (report["mean_length"], report["repeated_trigrams"], report["distinct_paragraphs"]) == (6, 0, 1)
    assert report["intervals"]["cider"][0] < report["cider"] < report["intervals"]["cider"][1]


@pytest.mark.parametrize(("choice", "corpus"), [("scored", None), ("data.csv", references(ROWS))])
def test_frequencies_from_elsewhere_on_request(run, choice, corpus):
    report = run(entries(OURS), "--json", "--corpus", choice)
    assert_scores(report, score(OURS.values(), references(OURS), corpus=corpus))
    assert report["cider"] != pytest.approx(run(entries(OURS), "--json")["cider"])


def test_each_image_takes_the_frequencies_of_its_own_split(run):
    report = run(entries({"1": "A man rides.", "3": OURS["3"]}), "--json", "--per_image")
    assert report["split"] == "train+test"
    assert_scores(report["per_image"]["1"], score(["A man rides."], references("1"), corpus=references("12")))
    assert_scores(report["per_image"]["3"], score([OURS["3"]], references("3"), corpus=TEST_SPLIT))


def test_a_source_without_splits_is_one_corpus_except_for_the_validation_that_training_draws(run, folder):
    texts = {str(number): f"A dog number {number} sits by tree {number % 4}." for number in range(30)}
    lines = [f"{image_id}.jpg,{text}" for image_id, text in texts.items()]
    (folder / "all.csv").write_text("\n".join(["file_name,paragraph", *lines]))
    drawn = [record.image_id for record in read_paragraphs("all.csv")["validation"]]
    for ids, corpus in ((list(texts), texts), (drawn[:1], texts), (drawn, drawn)):
        report = run(entries(dict.fromkeys(ids, "A dog sits by tree 1.")), "--json", source="all.csv")
        wanted, documents = [texts[key] for key in ids], [texts[key] for key in corpus]
        assert_scores(report, score(["A dog sits by tree 1."] * len(ids), wanted, corpus=documents))
    assert report["split"] == "validation"


def test_one_image_gets_a_score_but_no_interval(run):
    report = run(entries({"3": OURS["3"]}), "--json")
    assert report["cider"] > 1
    assert report["intervals"] == {}
    assert "[" not in run(entries({"3": OURS["3"]}))


def test_a_split_of_one_image_needs_a_corpus(run):
    results = entries({"8": "A train stands there."})
    assert "CIDEr-D needs a corpus" in run(results, status=1)
    assert run(results, "--json", "--corpus", "data.csv")["cider"] > 1


def test_comparison_is_on_the_images_that_both_cover(run):
    report = run(entries(OURS), "--json", "--against", write("theirs.json", entries(THEIRS)))
    shared = ["007", "3"]
    ours, theirs = (
        score_images([captions[key] for key in shared], references(shared), corpus=TEST_SPLIT)
        for captions in (OURS, THEIRS)
    )
    assert (report["images"], report["left_out"], report["against"]["left_out"]) == (2, 1, 1)
    assert_scores(report, ours.overall())
    assert_scores(report["against"], theirs.overall())
    assert_scores(report["difference"], {key: value - theirs.overall()[key] for key, value in ours.overall().items()})
    assert report["difference"]["intervals"]["cider"] == pytest.approx(ours.intervals(against=theirs)["cider"])
    assert "no image in common" in run(entries({"4": "Boats."}), "--against", "theirs.json", status=1)


def test_the_table_shows_the_same_numbers_times_100(run):
    options = "--per_image", "--against", write("theirs.json", entries(THEIRS))
    report, table = run(entries(OURS), "--json", *options), run(entries(OURS), *options)
    rows = [line.split() for line in table.splitlines()]
    cider = next(row for row in rows if row[:1] == ["CIDEr-D"])
    values = [100 * part["cider"] for part in (report, report["against"], report["difference"])]
    assert [float(cell) for cell in cider[1::3]] == pytest.approx(values, abs=0.006)
    assert ["007", f"{100 * report['against']['per_image']['007']['cider']:.2f}"] in [row[:2] for row in rows]
    assert "Scored 2 of 4 images in test." in table
    assert "Left out 1 of theirs.json" in table


@pytest.mark.parametrize(
    "results",
    [
        entries(OURS)[::-1],
        entries({key: text.replace(" ", "\r\n", 2) for key, text in OURS.items()}),
        entries({f"photo_{key}": text for key, text in OURS.items()}),
        entries({f"photo_{key}.jpg": text for key, text in OURS.items()}),
        [{"Image_ID": key, "Caption": text, "id": 0} for key, text in OURS.items()],
    ],
)
def test_other_ways_to_write_the_same_results(run, results):
    assert run(results, "--json") == run(entries(OURS), "--json")


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([], "no results"),
        ({"annotations": []}, "should be a list"),
        (["A dog."], 'entry 1: it has no "image_id"'),
        ([{"image_id": 3, "caption": None}], 'entry 1: its "caption" should be text, not null'),
        ([{"image_id": 3, "caption": "a " * 50_001}], "over the limit of 100,000 characters"),
        ([{"image_id": 3, "caption": "A."}, {"image_id": "3", "caption": "B."}], "entry 2: duplicate image id '3'"),
        ([{"image_id": 3, "caption": "A."}, {"image_id": 7, "caption": "B."}], "unknown image id '7'"),
        (entries({"3": "A.", "photo_4": "B."}), "unknown image id"),
    ],
)
def test_bad_results_get_one_line_that_names_the_file_and_the_cause(run, results, message):
    (line,) = run(results, status=1).splitlines()
    assert "ours.json" in line
    assert message in line


def test_empty_captions_are_scored_and_reported(run, caplog):
    assert run(entries(OURS | {"4": " "}), "--json", "--per_image")["per_image"]["4"]["cider"] == 0
    assert "empty captions, which score 0: 1 (first: image 4)" in caplog.text


def test_missing_java_is_reported_before_any_file_is_read(run, monkeypatch, folder, caplog):
    monkeypatch.setenv("PATH", str(folder))
    assert "METEOR needs Java" in run(entries(OURS), "--metrics", "meteor", source="absent.csv", status=1)
    report = run(entries(OURS), "--json", "--metrics", "meteor,cider")
    assert list(report["intervals"]) == ["cider"]
    assert caplog.text.count("METEOR needs Java") == 1


@pytest.mark.parametrize("source", ["stanford", "formats/stanford_df_rectified.csv", "formats/para_captions_test.json"])
def test_a_published_score_from_each_form_of_the_dataset(run, shared_data, source):
    results = json.loads((shared_data / "published" / "ora_test.json").read_bytes())
    stored = json.loads((shared_data / "published" / "ora_test.scores.json").read_bytes())["overall"]
    report = run(results, "--json", "--metrics", "cider", source=shared_data / source)
    assert (report["split"], report["images"]) == ("test", 2489)
    assert report["cider"] == pytest.approx(stored["CIDEr"], abs=1e-4)


def test_a_second_run_compiles_nothing_and_loads_no_heavy_library(run):
    expected = run(entries(OURS))
    program = """
import sys
from numba.core import event
from dhpv.cli.main import main

with event.install_recorder("numba:compile") as compilations:
    main(["score", "ours.json", "--references", "data.csv"])
print(len(compilations.buffer), {"torch", "transformers", "datasets", "evaluate"} & set(sys.modules))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program], text=True, env=os.environ | {"LC_ALL": "de_DE.UTF-8"}
    )
    assert output == f"{expected}0 set()\n"
