# `evaluate` loads the first metric class that it finds here, so the base class stays inside its module.
from dhpv.scoring import evaluation


class Grounding(evaluation.PhotoMetric):
    """Grounding: an image-text model's mean chance that the sentences of paragraphs are true of their photos."""
