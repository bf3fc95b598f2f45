import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from dhpv.cli.main import main
from dhpv.processing.sources.paragraphs import read_paragraphs
from dhpv.scoring import score, score_images
from dhpv.scoring.grounding import grounding_images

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
def run(command):
    def run(results, *options, source="data.csv", status=0):
        return command(write("ours.json", results), "--references", source, *options, status=status)

    return run


@pytest.fixture
def command(capsys):
    def command(*options, status=0):
        assert main(["score", *map(str, options)]) == status
        output, errors = capsys.readouterr()
        if status:
            assert output == ""
            return errors
        return json.loads(output) if "--json" in options else output

    return command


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


def test_a_difference_that_rounds_to_zero_has_no_minus(run):
    theirs = write("theirs.json", entries({"3": "Zebra dog.", "4": "Zebra boats."}))
    ours = entries({"3": "Zebra okapi.", "4": "Zebra okapi."})
    assert -5e-5 < run(ours, "--json", "--against", theirs)["difference"]["bleu_4"] < 0
    [row] = [line for line in run(ours, "--against", theirs).splitlines() if line.startswith("BLEU-4")]
    assert row.endswith("+0.00 [+0.00, +0.00]")


@pytest.mark.parametrize(("name", "has_default"), [("describe", True), ("score", False)])
def test_help_promises_the_starter_only_where_it_is_the_default(capsys, name, has_default):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    assert ("default: starter" in " ".join(capsys.readouterr().out.split())) == has_default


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
        ([{"image_id": 3, "text": "A."}], 'entry 1: it has no "caption"'),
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


def test_several_files_give_their_mean_and_spread(command):
    seeds = [OURS, OURS | {"3": "A dog."}, OURS | {"4": "Two boats are in a harbor.", "5": "A bus."}]
    files = [write(f"seed{seed}.json", entries(captions)) for seed, captions in enumerate(seeds)]
    ciders = [score([seed[key] for key in OURS], references(OURS), corpus=TEST_SPLIT)["cider"] for seed in seeds]
    options = *files, "--references", "data.csv", "--against", write("other.json", entries(OURS)), "--per_image"
    report = command(*options, "--json")
    assert [(run["cider"], run["left_out"]) for run in report["runs"]] == [
        (pytest.approx(cider), left_out) for cider, left_out in zip(ciders, [0, 0, 1], strict=True)
    ]
    expected = [np.mean(ciders), np.std(ciders, ddof=1), np.mean(ciders) - ciders[0]]
    assert [part["cider"] for part in (report, report["spread"], report["difference"])] == pytest.approx(expected)
    # Of three images, one resampling in 27 is all of the worst, and one all of the best.
    images = np.mean([[image["cider"] for image in run["per_image"].values()] for run in report["runs"]], axis=0)
    assert report["intervals"]["cider"] == pytest.approx([images.min(), images.max()])
    row = next(line for line in command(*options).splitlines() if line.startswith("CIDEr-D  ")).split()
    assert [*row[1:5], row[7]] == [f"{100 * value:.2f}" for value in (*ciders, *expected[:2])]


def test_a_length_far_from_the_references_is_given_as_the_reason(run):
    results = entries(dict.fromkeys(["5", "007"], "A red bus stops. " * 10))
    assert "because of length: its texts average 40 words and the references 6" in run(results)
    assert run(results, "--json", "--metrics", "bleu")["notes"] == run(entries(OURS), "--json")["notes"] == []


def test_slips_need_nothing_else(command):
    ours = write("ours.json", entries({"3": "The bus is red. The bus is blue.", "4": "A bus.", "9": "A cat."}))
    theirs = write("theirs.json", entries({"3": "A bus.", "4": "A man sits. She is tall."}))
    report = command(ours, "--metrics", "slips", "--against", theirs, "--json")
    assert_scores(report["difference"], {"colour_changes": 0.5, "person_changes": -0.5, "reintroductions": 0})
    assert report["intervals"]["colour_changes"] == [0, 1]
    assert "colour changes        33.33 [" in command(ours, "--metrics", "slips")


def instances(images):
    """The first image holds a dog and a bird, the second a car, and the third nothing."""
    kinds = [{"id": number, "name": name} for number, name in enumerate(["dog", "bird", "car"])]
    pairs = [(0, 0), (0, 1), (1, 2)]
    annotations = [{"image_id": images[image]["id"], "category_id": kind} for image, kind in pairs]
    return write("instances.json", {"images": images, "categories": kinds, "annotations": annotations})


def test_chair_without_references(command):
    options = write("ours.json", entries(OURS)), "--objects", instances([{"id": key} for key in OURS])
    report = command(*options, "--json", "--per_image")
    assert_scores(report, {"chair_s": 2 / 3, "chair_i": 2 / 3, "object_recall": 1 / 3})
    assert report["per_image"]["3"] == {"chair_s": 0, "chair_i": 0, "object_recall": 0.5}
    write("ours.json", entries(THEIRS))
    assert "ours.json, looked up in instances.json: unknown image id '5'" in command(*options, status=1)


@pytest.mark.parametrize(
    "images",
    [
        [{"id": key} for key in OURS],
        [{"id": other, "file_name": f"photo_{key}.jpg"} for key, other in zip(OURS, [4, 3, 9], strict=True)],
    ],
)
def test_chair_finds_the_objects_of_the_references_photos(run, images):
    report = run(entries(OURS), "--objects", instances(images), "--json")
    assert_scores(report, {"chair_s": 0, "object_recall": 3 / 5})  # the references add a boat and a cat
    assert report["cider"] == run(entries(OURS), "--json")["cider"]


@pytest.fixture
def photos(folder, photo_folder):
    """Those of the test split, but for image 4."""
    (folder / "photos").mkdir()
    names = {"3": "red_left", "5": "blue_top", "007": "green_right"}
    return {key: shutil.copy(photo_folder / f"{name}.png", f"photos/photo_{key}.jpg") for key, name in names.items()}


def test_grounding_of_a_folder_equals_that_from_python(command, photos, tiny_bases, folder):
    judge, texts = tiny_bases["llava"], ["A wall. It is red.", "A door.", ""]
    ours = write("ours.json", entries({f"photo_{key}": text for key, text in zip(photos, texts, strict=True)}))
    theirs = write("theirs.json", entries({f"photo_{key}.jpg": text for key, text in THEIRS.items()}))
    report = command(ours, "--photos", "photos", "--judge", judge, "--against", theirs, "--json", "--per_image")
    for part, captions in ((report, texts), (report["against"], [THEIRS[key] for key in photos])):
        expected = grounding_images(captions, list(photos.values()), judge)
        assert part["grounding"] == pytest.approx(expected.overall()["grounding"], abs=0.002)
        each = [part["per_image"][f"photo_{key}"]["grounding"] for key in photos]
        assert each == pytest.approx(expected.per_image()["grounding"], abs=0.002)
    assert list(report["difference"]["intervals"]) == ["grounding"]

    (folder / photos["5"]).write_text("damaged")
    assert "photo_5.jpg: not a photo" in command(ours, "--photos", "photos", "--judge", "./absent", status=1)


def test_grounding_takes_the_references_photos_through_the_cache(run, photos, tiny_bases, monkeypatch, folder):
    options = "--metrics", "cider,grounding", "--judge", tiny_bases["smolvlm"], "--json"
    report = run(entries(OURS), *options)
    assert (report["images"], report["left_out"]) == (2, 1)
    assert "Every figure leaves out the images that have no photo: 1." in report["notes"]
    with monkeypatch.context() as patch:
        patch.setattr("dhpv.processing.regions._load_encoder", None)
        assert run(entries(OURS), *options) == report

    (folder / "photos").rename(folder / ".elsewhere")
    assert "none of the scored images has a photo" in run(entries(OURS), *options, status=1)
    covered = entries({key: OURS[key] for key in ("3", "007")})
    assert run(covered, *options, "--photos", ".elsewhere")["grounding"] == report["grounding"]


def test_a_judge_of_another_kind_is_refused(run, photos, tiny_encoder):
    assert "the model type 'vit' is not supported" in run(entries(OURS), "--judge", tiny_encoder, status=1)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_a_model_scores_as_its_described_results_do(command, tiny_checkpoint, photo_folder, split):
    model = "--model", str(tiny_checkpoint), "--split", split, "--do_sample", "--seed", "3", "--num_sentences", "2"
    assert main(["describe", "--data", str(photo_folder), "--output", "out.json", *model]) == 0
    expected = command("out.json", "--references", photo_folder, "--json", "--per_image")
    report = command(*model, "--references", photo_folder, "--json", "--per_image")
    assert report == expected | {"results": str(tiny_checkpoint)}
    assert report["split"] == split


def test_a_model_describes_a_folder_and_reports_a_damaged_photo(tiny_checkpoint, photos, folder, capsys):
    (folder / photos["5"]).write_text("damaged")
    assert main(["score", "--model", str(tiny_checkpoint), "--photos", "photos", "--metrics", "slips"]) == 1
    output, errors = capsys.readouterr()
    assert "Scored 2 of 3 images in photos." in output
    assert "photo_5.jpg: not a photo" in errors


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("a.json", "give --references, --objects or --photos"),
        ("a.json --metrics slips,bleu", "bleu needs --references"),
        ("a.json --metrics spice", "unknown metric 'spice'"),
        ("a.json --metrics chair", "need each other"),
        ("a.json --metrics slips --objects b.json", "need each other"),
        ("a.json --metrics grounding", "grounding needs --photos"),
        ("a.json --metrics slips --photos b", "need grounding"),
        ("a.json --photos data.csv", "data.csv: --photos must be a folder"),
        ("--references data.csv", "either files of results, or --model"),
        ("a.json --model b --references data.csv", "either files of results, or --model"),
        ("--model b --metrics slips", "--model needs --references or --photos"),
        ("a.json --references data.csv --min_words 5", "need --model"),
        ("a.json --metrics slips --text_column b", "need --references"),
        ("a.json ./a.json --references data.csv", "given twice"),
    ],
)
def test_flags_that_do_not_fit_together_are_refused(command, options, message):
    write("a.json", entries(OURS))
    assert message in command(*options.split(), status=1)


def test_a_second_run_compiles_nothing_and_loads_no_heavy_library(run):
    options = ["--metrics", "cider,bleu,rouge_l,chair,slips", "--objects", instances([{"id": key} for key in OURS])]
    expected = run(entries(OURS), *options)
    program = """
import sys
from numba.core import event
from dhpv.cli.main import main

with event.install_recorder("numba:compile") as compilations:
    main(["score", "ours.json", "--references", "data.csv", *sys.argv[1:]])
print(len(compilations.buffer), {"torch", "transformers", "datasets", "evaluate"} & set(sys.modules))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", program, *options], text=True, env=os.environ | {"LC_ALL": "de_DE.UTF-8"}
    )
    assert output == f"{expected}0 set()\n"
