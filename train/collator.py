"""Batches for transformers' `Trainer` and `Seq2SeqTrainer`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dhpv.processing.processing_dhpv import DHPVProcessor


@dataclass(frozen=True)
class ParagraphCollator:
    """Turns rows with a photo and its paragraph into the model's inputs.

    The paragraph is only in `labels`: as `input_ids`, `predict_with_generate` would take it for the opening.
    """

    processor: DHPVProcessor
    image_column: str = "image"
    text_column: str = "text"

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        if self.image_column not in rows[0]:
            raise ValueError(
                f"the rows have no column {self.image_column!r}, only {list(rows[0])}: "
                "set remove_unused_columns=False in the training arguments, or name the image_column"
            )
        if self.text_column not in rows[0]:
            raise ValueError(
                f"the rows have no column {self.text_column!r}, only {list(rows[0])}: name the text_column"
            )
        inputs = self.processor([row[self.image_column] for row in rows], [row[self.text_column] for row in rows])
        return {name: tensor for name, tensor in inputs.items() if name not in ("input_ids", "attention_mask")}
