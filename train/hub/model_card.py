"""The README.md of a checkpoint: its use, data, recipe, limits, licence and scores."""

import json
import re
from importlib.resources import files
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData

CARD_NAME = "README.md"
CHECKPOINT_PLACEHOLDER = "folder-or-hub-id"
METRIC_NAMES = {
    "cider": "CIDEr-D",
    **{f"bleu_{order}": f"BLEU-{order}" for order in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
}


def write_model_card(
    folder: str | Path,
    *,
    recipe: dict[str, Any],
    data_name: str,
    data_counts: dict[str, int],
    scores: dict[str, float],
    stage: str,
) -> None:
    """Write the card of the model and processor saved in `folder`. `scores` are on validation, on the 0 to 1 scale."""
    folder = Path(folder)
    config = json.loads((folder / "config.json").read_bytes())
    region_settings = json.loads((folder / "processor_config.json").read_bytes()).get("region_settings")
    if _is_location(data_name):
        data_name = PureWindowsPath(re.split("[?#]", data_name)[0]).name.strip(".") or "custom"
    shown_scores = {key: round(100 * float(scores[key]), 2) for key in METRIC_NAMES if key in scores}
    results = [
        EvalResult(
            task_type="image-to-text",
            dataset_type=data_name,
            dataset_name=data_name,
            dataset_split="validation",
            metric_type=key,
            metric_name=f"{METRIC_NAMES[key]} x 100",
            metric_value=value,
        )
        for key, value in shown_scores.items()
    ]
    metadata = ModelCardData(
        model_name="DHPV",
        library_name="transformers",
        pipeline_tag="image-to-text",
        license="apache-2.0",
        tags=["dhpv", "image-captioning", "paragraph-captioning"],
        eval_results=results or None,
    )
    ModelCard.from_template(
        metadata,
        template_str=files("dhpv.hub_configs").joinpath("model_card.md").read_text(encoding="utf-8"),
        checkpoint=CHECKPOINT_PLACEHOLDER,
        config=config,
        regions=_without_locations(region_settings),
        stage=stage,
        data_name=data_name,
        data_counts=data_counts,
        scores={METRIC_NAMES[key]: value for key, value in shown_scores.items()},
        recipe=yaml.safe_dump(_without_locations(recipe), sort_keys=False, allow_unicode=True).strip(),
        as_text=_as_text,
    ).save(folder / CARD_NAME)


def name_repository(card: str, repo_id: str, revision: str | None) -> str:
    """Make the card's example load the repository and branch that the card is uploaded to."""
    arguments = f'"{repo_id}", revision="{revision}"' if revision else f'"{repo_id}"'
    return card.replace(f'"{CHECKPOINT_PLACEHOLDER}"', arguments)


def _is_location(value: str) -> bool:
    """A path or a URL, as opposed to a plain word or a Hub id."""
    is_hub_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", value) and not Path(value).exists()
    return not is_hub_id and ("/" in value or "\\" in value or value in (".", ".."))


def _without_locations(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_locations(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_locations(item) for item in value]
    is_location = isinstance(value, Path) or (isinstance(value, str) and _is_location(value))
    return "(not published)" if is_location else value


def _as_text(value: str) -> str:
    """Escape what Markdown or HTML would act on."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", " ".join(value.split()))
