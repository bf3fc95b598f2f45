"""One small dataset, written in every format that the reader takes."""

import csv
import json
import shutil
import zipfile

import datasets
import openpyxl
import pyarrow
import pyarrow.parquet
from PIL import Image

from dhpv.processing.sources.paragraphs import load_paragraphs

ROWS = [
    ("007", "train", 'A dog, brown and wet, holds a "ball"; it is red.'),
    ("7", "train", "A café.\nIt has two floors."),
    ("12", "train", "NA"),
    ("13", "validation", "Снег лежит на крыше."),
    ("14", "validation", "A bus stops."),
    ("15", "test", "A kite flies."),
]
SHORT = {"train": "train", "validation": "val", "test": "test"}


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


EVERY_FORMAT = [
    *(stanford, stanford_zipped, kaggle, kaggle_archive, coco, karpathy, imagefolder_jsonl, imagefolder_csv, tsv),
    *(table_a_split, folder_a_split, json_list, json_lines_called_json, parquet_of_names, parquet_of_photos),
    *(loaded_dataset, saved_dataset, dataset_in_an_archive, our_own_output),
    *(text_beside_each_photo, workbook, flickr_tokens, no_header),
]
