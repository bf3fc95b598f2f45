# `evaluate` loads the first metric class that it finds here, so the base class stays inside its module.
from dhpv.scoring import evaluation


class Meteor(evaluation.CaptionMetric):
    """METEOR 1.5 through the official jar: aligned words, stems, synonyms and paraphrases."""

    key = "meteor"
