# `evaluate` loads the first metric class that it finds here, so the base class stays inside its module.
from dhpv.scoring import evaluation


class Slips(evaluation.SlipMetric):
    """Slips of sense: the share of paragraphs that recolour a thing, swap a person or introduce a thing twice."""
