import datasets
import pytest

from dhpv.processing.sources.paragraphs import load_paragraphs

from .writers import loaded_dataset, save_photos, stanford, summary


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
