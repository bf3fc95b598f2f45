"""What a card owes to the checkpoint that its run began from."""

import logging
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml
from huggingface_hub import HfApi, ModelCard
from huggingface_hub.constants import REPOCARD_NAME
from huggingface_hub.utils import httpx

from .locations import is_hub_id, public_name

logger = logging.getLogger(__name__)


class BaseModel(NamedTuple):
    name: str
    licence: str | None
    credits: list[str]  # plain text


def read_base_model(checkpoint: str) -> BaseModel:
    """Its credits are what its card says of its data and licence, and the credits that it carries itself."""
    folder = Path(checkpoint).resolve()
    name = f"dhpv's {folder.name} checkpoint" if folder.parent.name == "hub_configs" else public_name(checkpoint)
    try:
        path = _download_card(checkpoint) if is_hub_id(checkpoint) else folder / REPOCARD_NAME
        card = ModelCard(path.read_text(encoding="utf-8-sig"), ignore_metadata_errors=True)
    except (OSError, ValueError, yaml.YAMLError, httpx.HTTPError):
        logger.warning("The card of %s cannot be read, so add its credits to the new card yourself.", checkpoint)
        return BaseModel(name, None, [f"{name}: its card could not be read, so its credits are missing here."])
    own = " ".join(_paragraphs(card.text, "Data|Licen[cs]e"))
    return BaseModel(
        name, card.data.get("license"), [f"{name}: {own}" if own else name, *_paragraphs(card.text, "Credits")]
    )


@cache
def _download_card(repo_id: str) -> Path:
    return Path(HfApi().hf_hub_download(repo_id, REPOCARD_NAME))


def _paragraphs(markdown: str, headings: str) -> Iterator[str]:
    """The paragraphs and list items under `headings`, without tables or Markdown's escapes."""
    for section in re.findall(rf"^## (?:{headings}) *$(.*?)(?=^## |\Z)", markdown, re.MULTILINE | re.DOTALL):
        for paragraph in re.split(r"\n\n|\n- ", re.sub(r"(?m)^\|.*", "", section)):
            if text := " ".join(paragraph.split()).removeprefix("- "):
                yield re.sub(r"\\([^A-Za-z0-9 ])", r"\1", text)
