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
