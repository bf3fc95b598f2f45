# `evaluate` loads the first metric class that it finds here, so the base class stays inside its module.
from dhpv.scoring import evaluation


class Chair(evaluation.ObjectMetric):
    """CHAIR: how often captions name an object that their photo lacks, and how many of its objects they name."""
