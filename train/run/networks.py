"""Which value networks a model has as it goes from stage to stage."""

from typing import Any

from dhpv.layers import Dropout
from dhpv.modeling_dhpv import DHPVModel
from dhpv.train.recipe import Recipe, StageName

from .models import rebuilt

# These stages move the Worker's states so far that networks which read them would be wrong afterwards.
STALING = ("pretrain", "rewards")
NETWORK_OF = {"retrieval": "retrieval", "value_networks": "value_network"}  # by the stage that trains it


def check_order(stages: list[StageName], recipe: Recipe, model: DHPVModel | None) -> None:
    """Refuse `stages` if one of them would not find the network that it learns from."""
    if model is None and "pretrain" not in stages:
        raise ValueError(f"{stages[0]} needs a trained policy: add pretrain to --stages, or pass --init_from")
    needs: dict[str, str] = {"values": "value_networks"}
    if recipe.value_networks.target == "retrieval":
        needs["value_networks"] = "retrieval"
    for stage, earlier in needs.items():
        if stage not in stages or earlier in stages:
            continue
        problem = f"{stage} needs the {earlier} stage before it"
        if model is None or getattr(model, NETWORK_OF[earlier]) is None:
            raise ValueError(f"{problem}, or a checkpoint that has been through it")
        if NETWORK_OF[earlier] in _stale_networks(stages[0], model):
            raise ValueError(f"{problem}, since {stages[0]} makes the checkpoint's network stale")


def ready_for(stage: StageName, model: DHPVModel, recipe: Recipe) -> DHPVModel:
    """The model with the networks, dropout rates and generation config that it has from this stage on."""
    config, settings, changes = model.config, getattr(recipe, stage), dict[str, Any]()
    if stage == "pretrain":
        config.update({key: getattr(settings, key) for key in ("stop_loss_weight", "dropout", "region_dropout")})
    if stale := _stale_networks(stage, model):
        changes = {f"has_{name}": False for name in stale} | {"has_confidence": False}
    elif stage == "retrieval" and not config.has_retrieval:
        changes = {"has_retrieval": True}
    elif stage == "value_networks":
        has_confidence = settings.target == "judge"
        if not config.has_value_network or config.has_confidence != has_confidence:
            model.value_network = None
            changes = {"has_value_network": True, "has_confidence": has_confidence}
    if changes:
        keeps_size = model.retrieval is not None or model.value_network is not None
        model = rebuilt(model, **changes, value_size=config.value_size if keeps_size else recipe.value_size)

    model.generation_config.min_confidence = recipe.value_networks.min_confidence  # type: ignore[attr-defined]
    if not model.config.has_confidence:
        del model.generation_config.min_confidence  # type: ignore[attr-defined]
    for module in model.modules():
        if isinstance(module, Dropout):
            module.p = settings.dropout
    model.standardizer.dropout.p = settings.region_dropout
    return model


def _stale_networks(stage: StageName, model: DHPVModel) -> list[str]:
    """Those that `stage` drops."""
    return [name for name in NETWORK_OF.values() if stage in STALING and getattr(getattr(model, name), "cues", None)]
