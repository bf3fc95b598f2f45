"""The object that `dhpv score --json` prints, and that the tables are made from."""

import argparse
from collections import Counter
from statistics import fmean, stdev
from typing import Any

import numpy as np

from dhpv.scoring.references import SIGMA
from dhpv.scoring.scores import ImageScores, mean_intervals
from dhpv.scoring.tokenization import tokenize
from dhpv.scoring.variety import text_statistics

from .images import Image, Selection
from .systems import System

# The mean of CIDEr-D's length factor, below which the score tells of little but length.
LOW_LENGTH_FACTOR = 0.05


def build_report(
    systems: list[System], scores: list[ImageScores], selection: Selection, arguments: argparse.Namespace
) -> dict[str, Any]:
    """With `arguments.against`, that system is the last. The scores at the top are the others' mean."""
    images = selection.images
    figures = [
        part.overall() | text_statistics(system.captions[image.image_id] for image in images)
        for system, part in zip(systems, scores, strict=True)
    ]
    descriptions = [
        {
            "results": system.name,
            "left_out": len(system.file_names) - len(images),
            **own_figures,
            "intervals": _intervals([part]),
            **({"per_image": _per_image(part, images)} if arguments.per_image else {}),
        }
        for system, part, own_figures in zip(systems, scores, figures, strict=True)
    ]
    runs = len(systems) - bool(arguments.against)
    sizes = Counter(image.split for image in images)
    report: dict[str, Any] = {
        "split": "+".join(sizes),
        "images": len(images),
        "splits": {name: {"scored": size, "total": len(selection.splits[name])} for name, size in sizes.items()},
        "corpus": arguments.corpus,
    }
    if runs == 1:
        report |= descriptions[0]
    else:
        columns = {key: [run[key] for run in figures[:runs]] for key in figures[0]}
        report |= {"results": f"mean of {runs}", **{key: fmean(values) for key, values in columns.items()}}
        report["intervals"] = _intervals(scores[:runs])
        report["spread"] = {key: stdev(values) for key, values in columns.items()}
        report["runs"] = descriptions[:runs]
    if arguments.against:
        report["against"] = descriptions[-1]
        report["difference"] = {key: report[key] - other for key, other in scores[-1].overall().items()}
        report["difference"]["intervals"] = _intervals(scores[:runs], scores[-1])

    report["notes"] = _length_notes(systems, images) if "cider" in report else []
    if "chair_s" in report and any(image.references for image in images):
        report["notes"].append("For CHAIR, the objects that an image's references name count as present too.")
    if "grounding" in report:
        report["notes"].append(f"Grounding is a model's opinion: that of {arguments.judge or 'the default judge'}.")
    if selection.without_photo:
        report["notes"].append(f"Every figure leaves out the images that have no photo: {selection.without_photo:,}.")
    return report


def _intervals(runs: list[ImageScores], against: ImageScores | None = None) -> dict[str, tuple[float, float]]:
    return mean_intervals(runs, against) if len(runs[0]) > 1 else {}


def _per_image(scores: ImageScores, images: list[Image]) -> dict[str, dict[str, float]]:
    columns = scores.per_image()
    return {
        image.image_id: {key: float(values[row]) for key, values in columns.items()} for row, image in enumerate(images)
    }


def _length_notes(systems: list[System], images: list[Image]) -> list[str]:
    """Why CIDEr-D is near 0, for each system where length alone makes it so."""
    wanted = [[len(tokenize(text)) for text in image.references] for image in images]
    notes = []
    for system in systems:
        lengths = [len(tokenize(system.captions[image.image_id])) for image in images]
        gaps = (np.subtract(length, theirs) for length, theirs in zip(lengths, wanted, strict=True))
        factor = fmean(np.exp(-(gap**2) / (2 * SIGMA**2)).mean() for gap in gaps)
        if factor < LOW_LENGTH_FACTOR:
            notes.append(
                f"CIDEr-D is near 0 for {system.name} because of length: its texts average {fmean(lengths):.0f} words "
                f"and the references {fmean(map(fmean, wanted)):.0f}.\nThe metric's penalty for that leaves "
                f"{factor:.1%} of a score, whatever is said. Use references of a like length, or chair or grounding."
            )
    return notes
