import csv
import json
import logging
import shutil
import subprocess
import sys
import zipfile

import datasets
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from dhpv.cli.main import main
from dhpv.processing.sources import file_contents, local_copies
from dhpv.processing.sources.paragraphs import load_paragraphs, read_paragraphs
from dhpv.processing.sources.splits import pick_split

ROWS = [
    ("007", "train", 'A dog, brown and wet, holds a "ball"; it is red.'),
    ("7", "train", "A café.\nIt has two floors."),
    ("12", "train", "NA"),
    ("13", "validation", "Снег лежит на крыше."),
    ("14", "validation", "A bus stops."),
    ("15", "test", "A kite flies."),
]
SHORT = {"train": "train", "validation": "val", "test": "test"}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


def save_photos(folder, rows=None):
    folder.mkdir(parents=True, exist_ok=True)
    for row in rows or ROWS:
        Image.new("RGB", (4, 4), (ROWS.index(row), 0, 0)).save(folder / f"{row[0]}.png")
    return folder


def of_split(split):
    return [row for row in ROWS if row[1] == split]


def save_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def save_csv(path, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def summary(loaded):
    """Each row's id, references and the red value that tells its photo from the others."""
    return {
        split: [(row["image_id"], row["references"], row["image"] and row["image"].getpixel((0, 0))[0]) for row in rows]
        for split, rows in loaded.items()
    }


def stanford(folder, rows=None):
    save_photos(folder / "images")
    save_json(
        folder / "paragraphs_v1.json", [{"url": "", "image_id": i, "paragraph": text} for i, _, text in rows or ROWS]
    )
    for split, short in SHORT.items():
        save_json(folder / f"{short}_split.json", [row[0] for row in reversed(of_split(split))])
    return folder


def stanford_zipped(folder):
    text = stanford(folder) / "paragraphs_v1.json"
    with zipfile.ZipFile(folder / "paragraphs_v1.json.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(text, text.name)
        archive.writestr("__MACOSX/._paragraphs_v1.json", b"\0\5")
    text.unlink()
    return folder


def kaggle(folder, rows=None):
    save_photos(folder / "stanford_img/content/stanford_images")
    lines = [(i, text, split == "train", split == "test", "", split == "validation") for i, split, text in rows or ROWS]
    save_csv(folder / "stanford_df_rectified.csv", [("Image_name", "Paragraph", "train", "test", "url", "val"), *lines])
    return folder


def kaggle_archive(folder):
    return shutil.make_archive(folder.parent / "archive", "zip", kaggle(folder).parent, folder.name)


def coco(folder):
    for split, short in SHORT.items():
        rows = of_split(split)
        save_photos(folder / f"{short}2014", rows)
        content = {
            "images": [{"id": i, "file_name": f"{i}.png"} for i, _, _ in reversed(rows)],
            "annotations": [{"id": 99, "image_id": i, "caption": text} for i, _, text in rows],
        }
        save_json(folder / f"annotations/captions_{short}2014.json", content)
    save_json(folder / "annotations/instances_val2014.json", {"annotations": [{"image_id": 7}]})
    return folder


def karpathy(folder):
    save_photos(folder / "val2014")
    images = [
        {"filepath": "val2014", "filename": f"{i}.png", "imgid": 0, "split": SHORT[split], "sentences": [{"raw": text}]}
        for i, split, text in ROWS
    ]
    images[0]["split"] = "restval"
    images[4]["sentences"] = [{"tokens": ["A", "bus", "stops."]}]
    return save_json(folder / "dataset_coco.json", {"images": images})


def imagefolder_jsonl(folder):
    for split in SHORT:
        lines = [json.dumps({"file_name": f"{i}.png", "text": text}) for i, _, text in of_split(split)]
        (save_photos(folder / split, of_split(split)) / "metadata.jsonl").write_text("\n".join(lines))
    return folder


def imagefolder_csv(folder):
    save_photos(folder)
    save_csv(folder / "metadata.csv", [("file_name", "split", "caption"), *[(f"{i}.png", *rest) for i, *rest in ROWS]])
    return folder


def tsv(folder):
    save_photos(folder / "photos")
    return save_csv(folder / "sheet.tsv", [("Photo", "Split", "Description"), *ROWS], "\t")


def table_a_split(folder):
    save_photos(folder / "photos")
    for split, short in SHORT.items():
        save_csv(folder / f"{short}.csv", [("image", "text"), *[(f"{i}.png", text) for i, _, text in of_split(split)]])
    return folder


def folder_a_split(folder):
    for split in SHORT:
        lines = [(i, text) for i, _, text in of_split(split)]
        save_csv(save_photos(folder / split, of_split(split)) / "captions.csv", [("image_id", "caption"), *lines])
    return folder


def text_beside_each_photo(folder):
    for i, split, text in ROWS:
        (save_photos(folder / split, of_split(split)) / f"{i}.txt").write_text(f"{text}\n", encoding="utf-8")
    save_json(folder / "another_systems.json", [{"image_id": 15, "caption": "A guess."}])
    return folder


def workbook(folder):
    book = openpyxl.Workbook()
    book.active.append(["These are notes."])
    for split in SHORT:
        sheet = book.create_sheet(split)
        for row in [
            ("My photos",),
            (),
            (None, "Image ID", "Text"),
            *[(None, int(i), t) for i, _, t in of_split(split)],
        ]:
            sheet.append(row)
    book["train"]["B4"].number_format = "000"
    book.save(save_photos(folder) / "sheet.xlsx")
    return folder


def flickr_tokens(folder):
    with (save_photos(folder) / "Flickr8k.token.txt").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t").writerows((f"{i}.png#0", text) for i, _, text in ROWS)
    for split, name in {"train": "train", "validation": "dev", "test": "test"}.items():
        (folder / f"Flickr_8k.{name}Images.txt").write_text("\n".join(f"{row[0]}.png" for row in of_split(split)))
    return folder


def no_header(folder):
    return save_csv(save_photos(folder) / "sheet.csv", [(f"{i}.png", *rest) for i, *rest in ROWS], ";")


def json_list(folder):
    save_photos(folder)
    return save_json(folder / "rows.json", [{"image": f"{i}.png", "split": s, "references": [t]} for i, s, t in ROWS])


def json_lines_called_json(folder):
    rows = json.loads(json_list(folder).read_text())
    datasets.Dataset.from_list(rows).to_json(folder / "rows.json")
    return folder / "rows.json"


def parquet_of_names(folder):
    save_photos(folder)
    table = pyarrow.Table.from_pylist([{"file_name": f"{i}.png", "split": s, "text": text} for i, s, text in ROWS])
    pyarrow.parquet.write_table(table, folder / "rows.parquet")
    return folder / "rows.parquet"


def loaded_dataset(folder):
    photos = save_photos(folder.parent / "elsewhere")
    features = datasets.Features(image=datasets.Image(), caption=datasets.Value("string"))
    rows = {
        split: [{"image": str(photos / f"{i}.png"), "caption": t} for i, _, t in of_split(split)] for split in SHORT
    }
    return datasets.DatasetDict({SHORT[split]: datasets.Dataset.from_list(rows[split], features) for split in SHORT})


def saved_dataset(folder):
    loaded_dataset(folder).save_to_disk(folder)
    shutil.rmtree(folder.parent / "elsewhere")
    return folder


def parquet_of_photos(folder):
    for split, dataset in datasets.load_from_disk(saved_dataset(folder / "saved")).items():
        dataset.to_parquet(folder / f"repository/data/{split}-00000-of-00001.parquet")
    return folder / "repository"


def dataset_in_an_archive(folder):
    archive = shutil.make_archive(folder / "photos", "zip", save_photos(folder.parent / "elsewhere"))
    rows = [{"image": f"zip://{i}.png::{archive}", "text": text, "split": split} for i, split, text in ROWS]
    dataset = datasets.Dataset.from_list(rows).class_encode_column("split")
    return dataset.cast_column("image", datasets.Image())


def our_own_output(folder):
    return load_paragraphs(stanford(folder))


@pytest.mark.parametrize(
    "write",
    [
        *(stanford, stanford_zipped, kaggle, kaggle_archive, coco, karpathy, imagefolder_jsonl, imagefolder_csv, tsv),
        *(table_a_split, folder_a_split, json_list, json_lines_called_json, parquet_of_names, parquet_of_photos),
        *(loaded_dataset, saved_dataset, dataset_in_an_archive, our_own_output),
        *(text_beside_each_photo, workbook, flickr_tokens, no_header),
    ],
)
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


def test_a_name_on_the_hub_is_loaded_by_datasets(folder, monkeypatch):
    hub = {"someone/paragraphs": loaded_dataset(folder)}
    monkeypatch.setattr(datasets, "load_dataset", hub.__getitem__)
    assert summary(load_paragraphs("someone/paragraphs"))["test"] == [("15", ["A kite flies."], 5)]
    with pytest.raises(OSError, match=r"someone/else: no such file or folder, and loading it from the Hub failed"):
        load_paragraphs("someone/else")
    with pytest.raises(FileNotFoundError, match=r"someone/sheet\.csv: no such file or folder$"):
        load_paragraphs("someone/sheet.csv")


@pytest.mark.parametrize("write", [stanford, kaggle])
def test_stanfords_own_schemas_keep_the_first_paragraph(write, folder):
    loaded = load_paragraphs(write(folder, [*ROWS, ("15", "test", "A second try.")]))
    assert loaded["test"]["references"] == [["A kite flies."]]


def test_coco_and_karpathy_keep_their_ids_and_every_caption(folder):
    name, captions = "COCO_val2014_000000000042.jpg", ["One.", "Two."]
    annotations = [{"image_id": 42, "caption": caption} for caption in captions]
    image = {"filename": name, "imgid": 0, "cocoid": 42, "split": "val", "sentences": [{"raw": c} for c in captions]}
    for content in ({"images": [{"id": 42, "file_name": name}], "annotations": annotations}, {"images": [image]}):
        assert summary(load_paragraphs(save_json(folder / "val.json", content))) == {
            "validation": [("42", captions, None)]
        }


def test_rows_without_a_photo_stay_and_are_counted(folder, caplog):
    (stanford(folder) / "images/7.png").unlink()
    assert [row[2] for row in summary(load_paragraphs(folder))["train"]] == [0, None, 2]
    assert caplog.messages == [f"{folder}: rows without a photo: 1 of 3 in train (first: 7)"]


def test_a_caller_that_needs_no_photos_is_not_warned(folder, caplog):
    shutil.rmtree(stanford(folder) / "images")
    assert len(read_paragraphs(folder, download_photos=False)["train"]) == 3
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_stanford_without_its_splits_is_refused(folder):
    for file in stanford(folder).glob("*_split.json"):
        file.unlink()
    with pytest.raises(FileNotFoundError, match=r"paragraphs_v1\.json: put the official train_split\.json"):
        load_paragraphs(folder)


def test_stanfords_split_files_choose_the_rows(folder, caplog):
    save_json(stanford(folder) / "train_split.json", [7, 15])
    loaded = load_paragraphs(folder)
    assert (loaded["train"]["image_id"], loaded["test"]["image_id"]) == (["7"], ["15"])
    assert "no split file lists them: 2" in caplog.text
    assert "kept in test alone" in caplog.text


@pytest.mark.parametrize("write", [stanford, kaggle_archive, imagefolder_jsonl, parquet_of_photos])
def test_an_edited_source_is_never_read_stale(write, folder, monkeypatch):
    before = load_paragraphs(write(folder))
    shutil.rmtree(folder)
    folder.mkdir()
    # The same names and sizes: only the photos' colours and one word change.
    edited = [ROWS[1], ROWS[0], *ROWS[2:5], ("15", "test", "A bird flies.")]
    monkeypatch.setitem(globals(), "ROWS", edited)
    after = load_paragraphs(write(folder))
    assert after["test"]["references"] == [["A bird flies."]]
    assert {row[0]: row[2] for row in summary(after)["train"]} == {"7": 0, "007": 1, "12": 2}
    assert after["test"]._fingerprint != before["test"]._fingerprint


def test_results_beside_the_data_are_not_taken_for_references(folder):
    save_json(table_a_split(folder) / "paragraphs_test.json", [{"image_id": 15, "caption": "A guess."}])
    assert load_paragraphs(folder)["test"]["references"] == [["A kite flies."]]
    save_csv(folder / "backup.csv", [("image", "text"), ("15.png", "An old text.")])
    with pytest.raises(ValueError, match=r"name the file to read, one of backup\.csv, test\.csv"):
        load_paragraphs(folder)


def test_peoples_captions_in_the_shape_of_results_are_read_where_there_is_nothing_else(folder):
    save_json(save_photos(folder) / "test.json", [{"image_id": 15, "caption": "A kite flies."}])
    for source in (folder, folder / "test.json"):
        assert summary(load_paragraphs(source)) == {"test": [("15", ["A kite flies."], 5)]}


def test_embedded_photos_with_one_name_stay_apart(folder):
    photos = [{"bytes": path.read_bytes(), "path": "image.png"} for path in sorted(save_photos(folder).iterdir())[:2]]
    dataset = datasets.Dataset.from_dict({"image": [*photos, photos[0]], "text": ["One.", "Two.", "Three."]})
    rows = summary(load_paragraphs(dataset, validation_share=0))["train"]
    assert [row[1:] for row in rows] == [(["One.", "Three."], 0), (["Two."], 2)]
    assert rows[0][0] != rows[1][0]


def test_one_split_of_a_dataset_stays_that_split(folder):
    assert list(load_paragraphs(load_paragraphs(stanford(folder))["test"])) == ["test"]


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


def test_the_real_files_agree(shared_data):
    def rows(splits, name):
        return [(record.image_id, record.references, record.photo) for record in pick_split(splits, name)]

    photos = shared_data / "stanford/images"
    official = read_paragraphs(shared_data / "stanford")
    counts = {split: (len(records), sum(bool(r.photo) for r in records)) for split, records in official.items()}
    assert counts == {"train": (14575, 3796), "validation": (2487, 519), "test": (2489, 504)}

    table = read_paragraphs(shared_data / "formats/stanford_df_rectified.csv", image_root=photos)
    assert all(rows(table, split) == rows(official, split) for split in official)
    # The COCO file spells one "Café" without its accent.
    for split, differing in (("val", ["498337"]), ("test", [])):
        annotations = read_paragraphs(shared_data / f"formats/para_captions_{split}.json", image_root=photos)
        pairs = zip(rows(annotations, split), rows(official, split), strict=True)
        assert [ours[0] for ours, theirs in pairs if ours != theirs] == differing
