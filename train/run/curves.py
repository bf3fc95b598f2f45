"""The picture of a run's training curves."""

import io
from typing import Any

from matplotlib.figure import Figure

PANELS = {
    "train": ("loss", "reward", "entropy"),
    "validation": ("perplexity", "cider", "bleu_4", "ranking_accuracy"),
}


def draw_curves(metrics: list[dict[str, Any]]) -> bytes:
    """A PNG with a row of panels for each stage of `metrics`."""
    curves: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for entry in metrics:
        for key in filter(entry.__contains__, PANELS[entry["split"]]):
            curve = curves.setdefault(entry["stage"], {}).setdefault(f"{entry['split']} {key}", [])
            curve.append((entry["step"], entry[key]))

    columns = max(map(len, curves.values()))
    figure = Figure(figsize=(3 * columns, 2.3 * len(curves)), layout="constrained")
    for row, (stage, panels) in enumerate(curves.items()):
        for column, (title, points) in enumerate(sorted(panels.items())):
            axes = figure.add_subplot(len(curves), columns, row * columns + column + 1)
            axes.plot(*zip(*points, strict=True), marker=".", color="C0" if title.startswith("train") else "C1")
            axes.set_title(f"{stage}: {title}", fontsize=9)
            axes.set_xlabel("step")
            axes.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
