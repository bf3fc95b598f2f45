# `evaluate` loads the first metric class that it finds here, so the base class stays inside its module.
from dhpv.scoring import evaluation


class Bleu(evaluation.CaptionMetric):
    """BLEU-1 to 4 as captioning papers report it: n-gram precision with a brevity penalty."""

    key = "bleu"
