import json

import datasets
import pytest

from dhpv.processing.sources.paragraphs import load_paragraphs

from .writers import SHORT, loaded_dataset, of_split, save_csv, save_photos, stanford, summary


def test_a_name_on_the_hub_is_loaded_by_datasets(folder, monkeypatch):
    hub = {"someone/paragraphs": loaded_dataset(folder)}
    monkeypatch.setattr(datasets, "load_dataset", hub.__getitem__)
    assert summary(load_paragraphs("someone/paragraphs"))["test"] == [("15", ["A kite flies."], 5)]
    with pytest.raises(OSError, match=r"someone/else: no such file or folder, and loading it from the Hub failed"):
        load_paragraphs("someone/else")
    with pytest.raises(FileNotFoundError, match=r"someone/sheet\.csv: no such file or folder$"):
        load_paragraphs("someone/sheet.csv")


def test_embedded_photos_with_one_name_stay_apart(folder):
    photos = [{"bytes": path.read_bytes(), "path": "image.png"} for path in sorted(save_photos(folder).iterdir())[:2]]
    dataset = datasets.Dataset.from_dict({"image": [*photos, photos[0]], "text": ["One.", "Two.", "Three."]})
    rows = summary(load_paragraphs(dataset, validation_share=0))["train"]
    assert [row[1:] for row in rows] == [(["One.", "Three."], 0), (["Two."], 2)]
    assert rows[0][0] != rows[1][0]


def test_one_split_of_a_dataset_stays_that_split(folder):
    assert list(load_paragraphs(load_paragraphs(stanford(folder))["test"])) == ["test"]


def table_of_ids(folder):
    for split in SHORT:
        save_csv(folder / f"{split}.csv", [("image_id", "text"), *[(i, text) for i, _, text in of_split(split)]])


def imagefolder_with_ids(folder):
    for split in SHORT:
        rows = [(f"{i}.png", i, text.replace("NA", "No.")) for i, _, text in of_split(split)]
        save_csv(
            save_photos(folder / split, of_split(split)) / "metadata.csv", [("file_name", "image_id", "text"), *rows]
        )


def imagefolder_with_numbers(folder):
    rows = [
        {"file_name": f"{i}.png", "image_id": 50 + int(i), "text": [t], "seen": True} for i, _, t in of_split("test")
    ]
    (save_photos(folder / "test", of_split("test")) / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("write", [table_of_ids, imagefolder_with_ids, imagefolder_with_numbers])
def test_a_table_on_the_hub_is_read_as_it_is_on_disk(write, folder, monkeypatch):
    write(folder)
    load = datasets.load_dataset
    monkeypatch.setattr(datasets, "load_dataset", lambda name, **options: load(str(folder), **options))
    assert summary(load_paragraphs("someone/paragraphs")) == summary(load_paragraphs(folder))
