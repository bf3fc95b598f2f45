import pytest

from dhpv.processing.sources.paragraphs import load_paragraphs, read_paragraphs
from dhpv.processing.sources.splits import pick_split

from .writers import ROWS, kaggle, save_json, stanford, summary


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_list_in_a_file_named_as_json_lines_is_read(folder, encoding):
    (path := folder / "rows.jsonl").write_text('[\n  {"image": "a.jpg", "text": "A cat."}\n]\n', encoding)
    assert summary(load_paragraphs(path)) == {"train": [("a", ["A cat."], None)]}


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
