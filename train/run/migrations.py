"""Older `run.json` records, in today's format."""

from typing import Any

from dhpv.train.recipe import STAGES

FORMAT_VERSION = 4

# The keys that each format added to recipes, at the values that say what earlier runs did.
_EVERY_STAGE = {"photos_per_pass": None, "patience": None}
_POLICY_GRADIENT = {"select_by": "cider", "sentences": None, "stop_weight": 0.0}
_ADDED_IN_3: dict[str, dict[str, Any]] = {
    "model": {"worker_model": None, "worker_revision": None, "prompt": "", "lora_rank": 16, "topics": True},
    "pretrain": _EVERY_STAGE | {"select_by": "cider"},
    "rewards": _EVERY_STAGE | _POLICY_GRADIENT | {"false_cost": 1.0},
    "retrieval": _EVERY_STAGE | {"select_by": "objective"},
    "value_networks": _EVERY_STAGE
    | {"select_by": "objective", "target": "retrieval", "photos": None, "sentences": None, "min_confidence": 0.0},
    "values": _EVERY_STAGE | _POLICY_GRADIENT,
}
_ADDED_IN_4: dict[str, dict[str, Any]] = {stage: {"max_steps": None} for stage in STAGES}
_ADDED_IN_4["pretrain"]["new_word_rate"] = None


def migrate(record: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 have the same keys. They name no built-in recipe, so their own recipe is their defaults."""
    if record["format_version"] < 3:
        recipe = _with_keys(record["recipe"], _ADDED_IN_3) | {"judge": "HuggingFaceTB/SmolVLM-500M-Instruct"}
        record = record | {"recipe": recipe, "defaults": {"name": None, "settings": recipe}}
    if record["format_version"] < 4:
        defaults = record["defaults"] | {"settings": _with_keys(record["defaults"]["settings"], _ADDED_IN_4)}
        record = record | {"recipe": _with_keys(record["recipe"], _ADDED_IN_4), "defaults": defaults}
    return record | {"format_version": FORMAT_VERSION}


def _with_keys(recipe: dict[str, Any], added: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return recipe | {section: recipe[section] | keys for section, keys in added.items()}
