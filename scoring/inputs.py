"""Checks on what users hand to the metrics, so that no mistake ends as a plausible number."""

from collections.abc import Iterable, Mapping, Set

METRICS = ("cider", "bleu", "rouge_l", "meteor")
DEFAULT_METRICS = ("cider", "bleu", "rouge_l")
MAX_TEXT_CHARACTERS = 100_000


def metric_names(names: str | Iterable[str]) -> list[str]:
    """The metrics named in a list or between commas, once each and in the usual order."""
    names = names.split(",") if isinstance(names, str) else names
    wanted = {name.strip().lower().replace("-", "_") for name in names} - {""}
    if not wanted:
        raise ValueError(f"no metric was named: choose from {', '.join(METRICS)}")
    if unknown := sorted(wanted.difference(METRICS)):
        raise ValueError(f"unknown metric {unknown[0]!r}: choose from {', '.join(METRICS)}")
    return [name for name in METRICS if name in wanted]


def text_list(texts: Iterable[str], name: str) -> list[str]:
    checked = _as_list(texts, name)
    for index, text in enumerate(checked):
        if not isinstance(text, str):
            raise ValueError(f"{name}[{index}] must be a string, not {type(text).__name__}")
        if len(text) > MAX_TEXT_CHARACTERS:
            raise ValueError(f"{name}[{index}] has {len(text):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}")
    return checked


def reference_lists(images: Iterable[str | Iterable[str]], name: str) -> list[list[str]]:
    """A list of texts for each image, where a bare text stands for a list of one."""
    return [
        text_list([texts] if isinstance(texts, str) else texts, f"{name}[{index}]")
        for index, texts in enumerate(_as_list(images, name))
    ]


def paired(predictions: Iterable[str], references: Iterable[str | Iterable[str]]) -> tuple[list[str], list[list[str]]]:
    """One prediction and at least one reference for each of one or more images."""
    texts, images = text_list(predictions, "predictions"), reference_lists(references, "references")
    if len(texts) != len(images):
        raise ValueError(f"there are {len(texts)} predictions, but references for {len(images)} images")
    return texts, images


def _as_list(items: Iterable, name: str) -> list:
    # A string would be read letter by letter, a dict by its keys, and a set in any order.
    if type(items) is not list and (isinstance(items, (str, bytes, Mapping, Set)) or not isinstance(items, Iterable)):
        raise ValueError(f"{name} must be a list, not {type(items).__name__}")
    if not (listed := list(items)):
        raise ValueError(f"{name} is empty")
    return listed
