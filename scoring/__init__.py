"""Caption metrics that equal pycocoevalcap's, need no Java (METEOR aside) and are fast enough to be rewards."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .references import References
    from .scores import ImageScores, score, score_images
    from .tokenization import tokenize
    from .variety import text_statistics

__all__ = ["ImageScores", "References", "metric_path", "score", "score_images", "text_statistics", "tokenize"]

# Loaded at first use, since most of them bring numba with them.
_MODULES = {
    "ImageScores": "scores",
    "References": "references",
    "score": "scores",
    "score_images": "scores",
    "text_statistics": "variety",
    "tokenize": "tokenization",
}


def metric_path(name: str) -> str:
    """The folder that `evaluate.load` takes for "cider", "bleu", "chair" or another metric."""
    folders = {card.parent.name: card.parent for card in Path(__file__).parent.glob("metrics/*/README.md")}
    if name not in folders:
        raise ValueError(f"unknown metric {name!r}: choose from {', '.join(sorted(folders))}")
    return str(folders[name])


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
