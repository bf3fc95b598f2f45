"""The README.md of a checkpoint: its use, data, recipe, limits, licence and scores."""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from dhpv.scoring.titles import SCORE_TITLES

from .base_model import read_base_model
from .locations import is_hub_id, public_name, without_locations

CARD_NAME = "README.md"
CHECKPOINT_PLACEHOLDER = "folder-or-hub-id"
STANFORD_NAMES = ("stanford", "paragraphs_v1.json", "stanford_df_rectified.csv")


def write_model_card(
    folder: str | Path,
    *,
    recipe: dict[str, Any],
    data_name: str,
    data_counts: dict[str, int],
    scores: dict[str, float],
    stage: str,
    init_from: str | None = None,
    unchanged: bool = False,
) -> None:
    """Write the card of the model and processor saved in `folder`. `scores` are on validation, on the 0 to 1 scale.

    `init_from` is the checkpoint that the run began from, and `unchanged` says that the run has not improved on it.
    """
    folder = Path(folder)
    config = json.loads((folder / "config.json").read_bytes())
    region_settings = json.loads((folder / "processor_config.json").read_bytes()).get("region_settings")
    data_name = public_name(data_name)
    base = read_base_model(init_from) if init_from else None
    hub_bases = [name for name in (config.get("worker_model"), init_from) if name and is_hub_id(name)]
    licence = (base and base.licence) or "apache-2.0"
    titles = {key: title[0].upper() + title[1:] for key, title in SCORE_TITLES.items() if key in scores}
    shown_scores = {key: round(100 * float(scores[key]), 2) for key in titles}
    results = [
        EvalResult(
            task_type="image-to-text",
            dataset_type=_as_dataset_type(data_name),
            dataset_name=data_name,
            dataset_split="validation",
            metric_type=key,
            metric_name=f"{titles[key]} x 100",
            metric_value=value,
        )
        for key, value in shown_scores.items()
    ]
    metadata = ModelCardData(
        model_name="DHPV",
        library_name="transformers",
        pipeline_tag="image-to-text",
        license=licence,
        base_model=hub_bases[0] if len(hub_bases) == 1 else hub_bases or None,
        tags=["dhpv", "image-captioning", "paragraph-captioning"],
        eval_results=results or None,
    )
    ModelCard.from_template(
        metadata,
        template_str=files("dhpv.hub_configs").joinpath("model_card.md").read_text(encoding="utf-8"),
        checkpoint=CHECKPOINT_PLACEHOLDER,
        config=without_locations(config),
        base=base,
        unchanged=unchanged,
        licence=str(licence).capitalize(),
        regions=without_locations(region_settings),
        stage=stage,
        data_name=data_name,
        is_stanford=data_name.lower() in STANFORD_NAMES,
        data_counts=data_counts,
        scores={titles[key]: value for key, value in shown_scores.items()},
        recipe=yaml.safe_dump(without_locations(recipe), sort_keys=False, allow_unicode=True).strip(),
        as_text=_as_text,
    ).save(folder / CARD_NAME)


def name_repository(card: str, repo_id: str, revision: str | None) -> str:
    """Make the card's example load the repository and branch that the card is uploaded to."""
    arguments = f'"{repo_id}", revision="{revision}"' if revision else f'"{repo_id}"'
    return card.replace(f'"{CHECKPOINT_PLACEHOLDER}"', arguments)


def _as_dataset_type(name: str) -> str:
    """The Hub refuses a card whose dataset type does not match this pattern."""
    if re.fullmatch(r"(?:[\w-]+/)?[\w.-]+", name, re.ASCII):
        return name
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).strip("-") or "custom"


def _as_text(value: str) -> str:
    """Escape what Markdown or HTML would act on."""
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", " ".join(value.split()))
