# `evaluate` loads the first metric class that it finds here, so the base class stays inside its module.
from dhpv.scoring import evaluation


class RougeL(evaluation.CaptionMetric):
    """ROUGE-L as captioning papers report it: an F-measure of the longest common subsequence."""

    key = "rouge_l"
