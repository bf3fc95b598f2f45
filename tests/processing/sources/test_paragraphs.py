import json
import logging
import shutil
import subprocess
import sys

import datasets
import pytest

from dhpv.cli.main import main
from dhpv.processing.sources import file_contents, local_copies
from dhpv.processing.sources.paragraphs import load_paragraphs, read_paragraphs

from . import writers
from .writers import (
    EVERY_FORMAT,
    ROWS,
    SHORT,
    coco,
    imagefolder_jsonl,
    kaggle,
    kaggle_archive,
    karpathy,
    of_split,
    parquet_of_photos,
    save_json,
    saved_dataset,
    stanford,
    stanford_zipped,
    summary,
    text_beside_each_photo,
    tsv,
)


@pytest.mark.parametrize("write", EVERY_FORMAT)
def test_every_format_gives_the_same_dataset(write, folder, caplog):
    loaded = load_paragraphs(write(folder))
    expected = {split: [(row[0], [row[2]], ROWS.index(row)) for row in of_split(split)] for split in SHORT}
    if write is text_beside_each_photo:  # files have no order but their names'
        expected["train"].sort()
    assert summary(loaded) == expected
    assert loaded["test"].features == {
        "image_id": datasets.Value("string"),
        "image": datasets.Image(),
        "references": datasets.List(datasets.Value("string")),
    }
    assert not [record for record in caplog.records if record.name.startswith("dhpv") and "guessed" not in record.msg]


def test_every_kind_of_file_gives_the_same_scores(tmp_path, capsys):
    captions = [{"image_id": 13, "caption": "Снег на крыше."}, {"image_id": 14, "caption": "A red bus stops."}]
    results = save_json(tmp_path / "results.json", captions)
    reports = []
    for write in (stanford, kaggle, coco, karpathy, imagefolder_jsonl, tsv, parquet_of_photos, saved_dataset):
        (folder := tmp_path / write.__name__).mkdir()
        assert main(["score", str(results), "--references", str(write(folder)), "--json"]) == 0
        reports.append(json.loads(capsys.readouterr().out))
    assert reports[0]["cider"] > 0
    assert all(report == reports[0] for report in reports)


def test_rows_without_a_photo_stay_and_are_counted(folder, caplog):
    (stanford(folder) / "images/7.png").unlink()
    assert [row[2] for row in summary(load_paragraphs(folder))["train"]] == [0, None, 2]
    assert caplog.messages == [f"{folder}: rows without a photo: 1 of 3 in train (first: 7)"]


def test_a_caller_that_needs_no_photos_is_not_warned(folder, caplog):
    shutil.rmtree(stanford(folder) / "images")
    assert len(read_paragraphs(folder, download_photos=False)["train"]) == 3
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("write", [stanford, kaggle_archive, imagefolder_jsonl, parquet_of_photos])
def test_an_edited_source_is_never_read_stale(write, folder, monkeypatch):
    before = load_paragraphs(write(folder))
    shutil.rmtree(folder)
    folder.mkdir()
    # The same names and sizes: only the photos' colours and one word change.
    edited = [ROWS[1], ROWS[0], *ROWS[2:5], ("15", "test", "A bird flies.")]
    monkeypatch.setattr(writers, "ROWS", edited)
    after = load_paragraphs(write(folder))
    assert after["test"]["references"] == [["A bird flies."]]
    assert {row[0]: row[2] for row in summary(after)["train"]} == {"7": 0, "007": 1, "12": 2}
    assert after["test"]._fingerprint != before["test"]._fingerprint


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sheet.xls", "", "save the sheet as .xlsx or 'CSV UTF-8'"),
        ("sheet.xlsx", "file_name,text", "not a readable workbook"),
        ("old.json", '[\n{"image_id": 1, "caption": "A cat."}\n]\n', "results of `dhpv describe`"),
        ("info.json", '{"images": [{"id": 1, "file_name": "a.jpg"}]}', "only photos for `dhpv describe"),
        ("rows.json", "[]", "no paragraphs"),
        ("rows.json", "[{", "not valid JSON"),
        ("rows.json", "[" * 100_000, "not valid JSON"),
        ("rows.json", '{"a.jpg": "A cat."}', "expected a list of rows"),
        ("rows.json", '{"annotations": [{"image_id": 1, "bbox": []}]}', "annotation 1: 'caption' is missing"),
        ("rows.json", '{"images": [{"filename": "a", "split": "extra", "sentences": []}]}', "image 1: the split is"),
        ("rows.parquet", "file_name,text", "not a readable Parquet file"),
        ("rows.zip", "file_name,text", "cannot unpack"),
        ("rows.json.zip", "[]", "the archive is damaged"),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_is_one_line_that_names_the_file(name, content, message, folder):
    (folder / name).write_text(content)
    with pytest.raises(ValueError, match=message) as error:
        load_paragraphs(folder / name)
    assert name in str(error.value) and "\n" not in str(error.value)


def test_sizes_are_checked_before_unpacking(folder, monkeypatch):
    monkeypatch.setattr(local_copies, "MAX_UNPACKED_BYTES", 100)
    monkeypatch.setattr(file_contents, "MAX_JSON_BYTES", 100)
    with pytest.raises(ValueError, match=r"archive\.zip: it unpacks to .* over the limit of 100"):
        load_paragraphs(kaggle_archive(folder))
    with pytest.raises(ValueError, match=r"paragraphs_v1\.json\.zip: .* over the limit of 100"):
        load_paragraphs(stanford_zipped(folder))


def test_reading_text_imports_nothing_heavy(folder):
    script = (
        "import sys; from dhpv.processing.sources.paragraphs import read_paragraphs; read_paragraphs(sys.argv[1]);"
        "print(*{'torch', 'transformers', 'datasets', 'pyarrow', 'openpyxl'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, stanford(folder)], text=True).strip() == ""
