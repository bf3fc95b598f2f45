"""The report of `dhpv score` as tables for people, with scores times 100 as in papers."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from dhpv.scoring.titles import SCORE_TITLES

_STATISTICS = {
    "mean_length": ("mean length", "{:.1f} words"),
    "repeated_trigrams": ("repeated trigrams", "{:.1%}"),
    "distinct_paragraphs": ("distinct paragraphs", "{:.1%}"),
    "distinct_sentences": ("distinct sentences", "{:.1%}"),
}
_CORPORA = {"split": "each image's whole split", "scored": "the scored images alone"}


def format_report(report: dict[str, Any]) -> str:
    """From the object that `--json` prints."""
    against = [report["against"]] if "against" in report else []
    systems = [*report.get("runs", [report]), *against]
    keys = [key for key in SCORE_TITLES if key in report]
    columns = [["", *(SCORE_TITLES[key] for key in keys), *(name for name, _ in _STATISTICS.values())]]
    columns += [_column(run["results"], run | {"intervals": {}}, keys) for run in report.get("runs", [])]
    columns.append(_column(report["results"], report, keys))
    if "spread" in report:
        columns.append(_column("spread", report["spread"], keys))
    if against:
        columns.append(_column(against[0]["results"], against[0], keys))
        columns.append(_column("difference", report["difference"], keys, sign="+"))

    parts = [_heading(report, systems), _aligned(list(zip_longest(*columns, fillvalue="")))]
    if report["notes"]:
        parts.append("\n".join(report["notes"]))
    for system in systems:
        if images := system.get("per_image"):
            rows = [[image_id, *(f"{100 * scores[key]:.2f}" for key in keys)] for image_id, scores in images.items()]
            parts.append(system["results"] + "\n" + _aligned([["image", *(SCORE_TITLES[key] for key in keys)], *rows]))
    return "\n\n".join(parts)


def _heading(report: dict[str, Any], systems: list[dict[str, Any]]) -> str:
    counts = [f"{size['scored']:,} of {size['total']:,} images in {name}" for name, size in report["splits"].items()]
    lines = [f"Scored {' and '.join(counts)}."]
    lines += [f"Left out {system['left_out']:,} of {system['results']}." for system in systems if system["left_out"]]
    if len(lines) > 1 and len(systems) > 1:
        lines.append("Every figure is on the images that all systems cover.")
    if "cider" in report:
        lines.append(f"CIDEr-D's document frequencies are from {_CORPORA.get(report['corpus'], report['corpus'])}.")
    lines.append(f"Scores are x 100{', with 95% bootstrap intervals' if report['intervals'] else ''}.")
    if "spread" in report:
        lines.append("The spread is the standard deviation between the files, which the intervals do not include.")
    return "\n".join(lines)


def _column(title: str, figures: dict[str, Any], keys: list[str], sign: str = "") -> list[str]:
    statistics = [form.format(figures[key]) for key, (_, form) in _STATISTICS.items() if key in figures]
    return [title, *(_with_interval(figures, key, sign) for key in keys), *statistics]


def _with_interval(scores: dict[str, Any], key: str, sign: str) -> str:
    ends = ", ".join(f"{100 * end:{sign}z.2f}" for end in scores.get("intervals", {}).get(key, ()))
    return f"{100 * scores[key]:{sign}z.2f}" + (f" [{ends}]" if ends else "")


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
