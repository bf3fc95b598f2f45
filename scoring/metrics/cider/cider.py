# `evaluate` loads the first metric class that it finds here, so the base class stays inside its module.
from dhpv.scoring import evaluation


class Cider(evaluation.CaptionMetric):
    """CIDEr-D: the agreement of a caption with its references, in n-grams weighted by their rarity."""

    key = "cider"
