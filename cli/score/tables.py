"""The report of `dhpv score` as tables for people, with scores times 100 as in papers."""

from typing import Any

_SCORES = {
    "cider": "CIDEr-D",
    **{f"bleu_{order}": f"BLEU-{order}" for order in range(1, 5)},
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
}
_STATISTICS = {
    "mean_length": ("mean length", "{:.1f} words"),
    "repeated_trigrams": ("repeated trigrams", "{:.1%}"),
    "distinct_paragraphs": ("distinct paragraphs", "{:.1%}"),
    "distinct_sentences": ("distinct sentences", "{:.1%}"),
}
_CORPORA = {"split": "each image's whole split", "scored": "the scored images alone"}


def format_report(report: dict[str, Any]) -> str:
    """From the object that `--json` prints."""
    systems = [report, report["against"]] if "against" in report else [report]
    keys = [key for key in _SCORES if key in report]
    rows = [["", *(system["results"] for system in systems)]]
    rows += [[_SCORES[key], *(_with_interval(system, key) for system in systems)] for key in keys]
    if "difference" in report:
        differences = ["difference", *(_with_interval(report["difference"], key, sign="+") for key in keys)]
        rows = [[*row, difference] for row, difference in zip(rows, differences, strict=True)]
    rows += [[name, *(form.format(system[key]) for system in systems)] for key, (name, form) in _STATISTICS.items()]

    parts = [_heading(report, systems), _aligned(rows)]
    for system in systems:
        if images := system.get("per_image"):
            rows = [[image_id, *(f"{100 * scores[key]:.2f}" for key in keys)] for image_id, scores in images.items()]
            parts.append(system["results"] + "\n" + _aligned([["image", *(_SCORES[key] for key in keys)], *rows]))
    return "\n\n".join(parts)


def _heading(report: dict[str, Any], systems: list[dict[str, Any]]) -> str:
    counts = [f"{size['scored']:,} of {size['total']:,} images in {name}" for name, size in report["splits"].items()]
    lines = [f"Scored {' and '.join(counts)}."]
    lines += [
        f"Left out {system['left_out']:,} of {system['results']}, which the other system lacks."
        for system in systems
        if system["left_out"]
    ]
    if "cider" in report:
        lines.append(f"CIDEr-D's document frequencies are from {_CORPORA.get(report['corpus'], report['corpus'])}.")
    lines.append(f"Scores are x 100{', with 95% bootstrap intervals' if report['intervals'] else ''}.")
    return "\n".join(lines)


def _with_interval(scores: dict[str, Any], key: str, sign: str = "") -> str:
    ends = ", ".join(f"{100 * end:{sign}.2f}" for end in scores["intervals"].get(key, ()))
    return f"{100 * scores[key]:{sign}.2f}" + (f" [{ends}]" if ends else "")


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
