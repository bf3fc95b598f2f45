import pytest

from dhpv.processing.sources.paragraphs import load_paragraphs

from .writers import save_csv, save_json, save_photos, summary, table_a_split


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
