import pytest

from dhpv.train.data import preparation
from dhpv.train.recipe_files import load_recipe
from dhpv.train.run.processes import Processes


@pytest.mark.parametrize(("judge", "readings"), [("smolvlm", 1), ("llava", 2)])
def test_a_judge_that_is_the_workers_base_shares_its_regions(judge, readings, tiny_bases, photo_folder, monkeypatch):
    def counted(dataset, encoder, **options):
        splits.append(str(dataset.split))
        return region_features(dataset, encoder, **options)

    splits, region_features = [], preparation.region_features
    monkeypatch.setattr(preparation, "region_features", counted)
    recipe = load_recipe(None, {"model.worker_model": str(tiny_bases["smolvlm"]), "judge": str(tiny_bases[judge])})
    _, bench, _ = preparation.prepare(preparation.Inputs(photo_folder), recipe, ["pretrain", "rewards"], Processes())
    assert splits == ["train"] * readings + ["validation"] * readings
    assert (bench.train.split.judged == bench.train.split.regions) == (judge == "smolvlm")


def sheet_of(photo_folder, folder, train, validation):
    rows = [(text, split) for split, texts in (("train", train), ("validation", validation)) for text in texts]
    lines = (",".join((str(photo), *row)) for photo, row in zip(sorted(photo_folder.glob("*.png")), rows, strict=False))
    (folder / "sheet.csv").write_text("\n".join(["file_name,text,split", *lines]))
    return folder / "sheet.csv"


def test_validation_photos_that_share_one_text_are_scored_against_the_training_texts(workbench, photo_folder, tmp_path):
    _, bench = workbench(data=sheet_of(photo_folder, tmp_path, ["A red wall.", "A door."], ["A door.", "a door"]))
    ids = bench.processor(text=["A door."] * 2)["input_ids"]
    assert bench.score_paragraphs(ids, [0, 1])["cider"] == pytest.approx(5)  # it has no trigram or 4-gram


def test_one_text_for_all_photos_is_refused_before_training(workbench, photo_folder, tmp_path):
    with pytest.raises(ValueError, match=r"sheet\.csv: every training photo has the same text, 'A door\.'"):
        workbench(data=sheet_of(photo_folder, tmp_path, ["A door."] * 3, ["A door."] * 2))
