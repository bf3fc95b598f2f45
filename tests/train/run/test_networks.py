from itertools import combinations

import pytest

from dhpv.train.recipe import STAGES
from dhpv.train.recipe_files import load_recipe
from dhpv.train.run.models import rebuilt
from dhpv.train.run.networks import check_order, ready_for

BOTH = {"has_value_network": True, "has_retrieval": True}


def finds_its_networks(stages, model, recipe):
    """By going through the stages."""
    model = rebuilt(model)
    for stage in stages:
        model = ready_for(stage, model, recipe)
        learns_from_retrieval = stage == "value_networks" and recipe.value_networks.target == "retrieval"
        if (learns_from_retrieval and model.retrieval is None) or (stage == "values" and model.value_network is None):
            return False
    return True


@pytest.mark.parametrize("target", ["retrieval", "judge"])
@pytest.mark.parametrize(("worker", "has_confidence"), [("lstm", False), ("lstm", True), ("pretrained", False)])
def test_only_stages_that_would_fail_later_are_refused(worker, has_confidence, target, tiny_model, tiny_pretrained):
    model = tiny_model(has_confidence=has_confidence) if worker == "lstm" else tiny_pretrained(**BOTH)[0]
    recipe = load_recipe("smoke", {"value_networks.target": target})
    for stages in (list(some) for count in (1, 2, 3) for some in combinations(STAGES, count)):
        if finds_its_networks(stages, model, recipe):
            check_order(stages, recipe, model)
        else:
            with pytest.raises(ValueError, match=f"since {stages[0]} makes the checkpoint's network stale"):
                check_order(stages, recipe, model)


def test_rewards_spoil_the_values_of_a_pretrained_worker_and_not_an_lstms(tiny_model, tiny_pretrained):
    check_order(["rewards", "values"], load_recipe("smoke"), tiny_model())
    with pytest.raises(ValueError, match="values needs the value_networks stage before it, since rewards"):
        check_order(["rewards", "values"], load_recipe("smoke"), tiny_pretrained(**BOTH)[0])
