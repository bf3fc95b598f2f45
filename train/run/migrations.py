"""Older `run.json` records, in today's format."""

from typing import Any

FORMAT_VERSION = 3

# The keys that format 3 added to recipes, at the values that say what earlier runs did.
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


def migrate(record: dict[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 have the same keys. They name no built-in recipe, so their own recipe is their defaults."""
    if record["format_version"] == FORMAT_VERSION:
        return record
    recipe = record["recipe"] | {name: record["recipe"][name] | added for name, added in _ADDED_IN_3.items()}
    recipe["judge"] = "HuggingFaceTB/SmolVLM-500M-Instruct"
    return record | {"format_version": FORMAT_VERSION, "recipe": recipe, "defaults": {"name": None, "settings": recipe}}
