"""CHAIR (Rohrbach et al. 2018): how often texts name an object that their photo lacks."""

from collections.abc import Iterable, Sequence

import numpy as np

from .inputs import with_objects
from .object_words import mentioned_objects
from .scores import ImageScores


def chair(
    predictions: Sequence[str],
    objects: Sequence[Iterable[str]],
    references: Sequence[Sequence[str]] | None = None,
) -> dict[str, float]:
    """Count invented and found objects of COCO's 80 kinds, in one English prediction an image.

    Args:
        predictions: Raw texts.
        objects: The kinds of object in each image, such as `read_instances` gives. An image may have none.
        references: Each image's captions. With them, what they name counts as present too, as in the paper.

    Returns:
        `chair_s`, the share of predictions that name an absent object; `chair_i`, the share of all mentions that do;
        and `object_recall`, the share of the images' kinds that are named. A share of nothing is 0.
    """
    return chair_images(predictions, objects, references).overall()


def chair_images(
    predictions: Sequence[str],
    objects: Sequence[Iterable[str]],
    references: Sequence[Sequence[str]] | None = None,
) -> ImageScores:
    """As `chair`, keeping what each image adds: for per-image scores, subsets and intervals."""
    counts = []
    for prediction, annotated, captions in zip(*with_objects(predictions, objects, references), strict=True):
        present = set(annotated).union(*map(mentioned_objects, captions))
        mentions = mentioned_objects(prediction)
        invented = sum(kind not in present for kind in mentions)
        counts.append([invented > 0, 1, invented, len(mentions), len(present.intersection(mentions)), len(present)])
    return ImageScores({"chair": np.array(counts)})
