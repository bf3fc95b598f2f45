"""What the four `evaluate` modules in metrics/ share."""

from typing import Any

import datasets
import evaluate

from .inputs import paired
from .scores import runnable_metrics, score_images

_INPUTS = """
Args:
    predictions: One raw text for each image.
    references: Each image's reference texts, or its one text.
    corpus: The references that CIDEr-D takes its document frequencies from. By default, `references`.
    sigma: The width in words of CIDEr-D's length factor (6), or None for no such factor.
    per_image: Whether to add a list of each image's scores, under `<key>_per_image`.
Returns:
    The scores on pycocoevalcap's scale. Papers print them times 100.
"""


class CaptionMetric(evaluate.Metric):
    """A subclass names its metric in `key`, and describes it in its docstring.

    Every module takes every option, because `evaluate.combine` hands the same ones to all.
    """

    key: str

    def __init__(self, *args: Any, num_process: int = 1, keep_in_memory: bool = False, **options: Any) -> None:
        runnable_metrics([self.key])  # a missing Java is reported now, not after the predictions are made
        # One process has no use for a file of predictions, whose lock stalls a second copy of the module.
        super().__init__(*args, num_process=num_process, keep_in_memory=keep_in_memory or num_process == 1, **options)

    def add(self, *, prediction: Any = None, reference: Any = None, **named_in_plural: Any) -> None:
        """Add one image's prediction and its references."""
        row = {"predictions": prediction, "references": reference} | named_in_plural  # as `combine` names them
        self.add_batch(**{name: [value] for name, value in row.items()})

    def add_batch(self, *, predictions: Any = None, references: Any = None, **others: Any) -> None:
        """Add several images' predictions and references."""
        # Checked first, since `evaluate` would store a number, a None or a nested list as its spelling.
        predictions, references = paired(predictions, references)
        super().add_batch(predictions=predictions, references=references, **others)

    def compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any] | None:
        """Score all that was added, with any predictions and references given here."""
        if predictions is None and references is None and self.writer is None:
            raise ValueError("there is nothing to score: give predictions and references, or call add_batch first")
        return super().compute(predictions=predictions, references=references, **options)

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features(predictions=text, references=datasets.List(text)),
            license="Apache-2.0",
        )

    def _compute(self, *, predictions: Any, references: Any, per_image: bool = False, **options: Any) -> dict[str, Any]:
        scores = score_images(predictions, references, [self.key], **options)
        lists = {f"{key}_per_image": values.tolist() for key, values in scores.per_image().items() if per_image}
        return scores.overall() | lists
