"""What the `evaluate` modules in metrics/ share."""

from os import PathLike, fspath
from typing import Any, ClassVar

import datasets
import evaluate
from PIL import Image

from .chair import chair_images
from .grounding import grounding_images, upright_rgb
from .inputs import paired, text_list, with_objects, with_photos
from .scores import ImageScores, runnable_metrics, score_images, slip_images

_TEXT = datasets.Value("string")
_COLUMNS = {
    "predictions": _TEXT,
    "references": datasets.List(_TEXT),
    "objects": datasets.List(_TEXT),
    "photos": datasets.Image(decode=False),  # so that one at a time is decoded
}
_OPTIONS = {"corpus", "sigma", "judge", "device"}
_INPUTS = """
Args:
    predictions: One raw text for each image.
    references: Each image's reference texts, or its one text. CHAIR can do without; grounding and slips use none.
    objects: For CHAIR, the kinds of object in each image.
    photos: For grounding, each image as a PIL image, a path or a file's bytes.
    corpus: The references that CIDEr-D takes its document frequencies from. By default, `references`.
    sigma: The width in words of CIDEr-D's length factor (6), or None for no such factor.
    judge, device: For grounding, the Hub id or folder of another judge, and where it runs.
    per_image: Whether to add a list of each image's scores, under `<key>_per_image`.
Returns:
    The scores on pycocoevalcap's scale, or as shares of 1. Papers print them times 100.
"""


class Module(evaluate.Metric):
    """A subclass names its `columns`, checks and scores them, and describes its metric in its docstring.

    Every module takes every column and option, because `evaluate.combine` hands the same ones to all.
    """

    columns: ClassVar[tuple[str, ...]]
    options: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *args: Any, num_process: int = 1, keep_in_memory: bool = False, **options: Any) -> None:
        # One process has no use for a file of predictions, whose lock stalls a second copy of the module.
        super().__init__(*args, num_process=num_process, keep_in_memory=keep_in_memory or num_process == 1, **options)

    def checked(self, *columns: Any) -> tuple[list, ...]:
        raise NotImplementedError

    def scores(self, *columns: Any, **options: Any) -> ImageScores:
        raise NotImplementedError

    def add(self, *, prediction: Any = None, reference: Any = None, **named_in_plural: Any) -> None:
        """Add one image."""
        row = {"predictions": prediction, "references": reference} | named_in_plural  # as `combine` names them
        self.add_batch(**{name: [value] for name, value in row.items() if value is not None})

    def add_batch(self, **inputs: Any) -> None:
        """Add several images."""
        given = {name: inputs.pop(name, None) for name in _COLUMNS}
        # Checked first, since `evaluate` would store a number, a None or a nested list as its spelling.
        checked = self.checked(*(given[name] for name in self.columns))
        super().add_batch(**dict(zip(self.columns, checked, strict=True)), **inputs)

    def compute(self, **inputs: Any) -> dict[str, Any] | None:
        """Score all that was added, with any images given here."""
        given = {name: inputs.pop(name, None) for name in _COLUMNS}
        if any(column is not None for column in given.values()):
            self.add_batch(**given)
        elif self.writer is None:
            raise ValueError(f"there is nothing to score: give {', '.join(self.columns)}, or call add_batch first")
        return super().compute(**inputs)

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=self.__doc__,
            citation="",
            inputs_description=_INPUTS,
            features=datasets.Features({name: _COLUMNS[name] for name in self.columns}),
            license="Apache-2.0",
        )

    def _compute(self, *, per_image: bool = False, **inputs: Any) -> dict[str, Any]:
        columns = [inputs.pop(name) for name in self.columns]
        if unknown := sorted(inputs.keys() - _OPTIONS):
            raise TypeError(f"compute() got an unexpected argument {unknown[0]!r}")
        scores = self.scores(*columns, **{name: inputs[name] for name in self.options if name in inputs})
        lists = {f"{key}_per_image": values.tolist() for key, values in scores.per_image().items() if per_image}
        return scores.overall() | lists


class CaptionMetric(Module):
    """A comparison with references. A subclass names it in `key`."""

    columns = ("predictions", "references")
    options = ("corpus", "sigma")
    key: str

    def __init__(self, *args: Any, **options: Any) -> None:
        runnable_metrics([self.key])  # a missing Java is reported now, not after the predictions are made
        super().__init__(*args, **options)

    def checked(self, *columns: Any) -> tuple[list, ...]:
        return paired(*columns)

    def scores(self, *columns: Any, **options: Any) -> ImageScores:
        predictions, references = columns
        return score_images(predictions, references, [self.key], **options)


class ObjectMetric(Module):
    columns = ("predictions", "objects", "references")

    def checked(self, *columns: Any) -> tuple[list, ...]:
        return with_objects(*columns)

    def scores(self, *columns: Any, **options: Any) -> ImageScores:
        return chair_images(*columns)


class PhotoMetric(Module):
    columns = ("predictions", "photos")
    options = ("judge", "device")

    def checked(self, *columns: Any) -> tuple[list, ...]:
        texts, photos = with_photos(*columns)
        # `datasets` would store an image without its orientation, or as the file that it was once read from.
        photos = [upright_rgb(photo) if isinstance(photo, Image.Image) else photo for photo in photos]
        return texts, [fspath(photo) if isinstance(photo, PathLike) else photo for photo in photos]

    def scores(self, *columns: Any, **options: Any) -> ImageScores:
        predictions, photos = columns
        return grounding_images(predictions, [photo["bytes"] or photo["path"] for photo in photos], **options)


class SlipMetric(Module):
    columns = ("predictions",)

    def checked(self, *columns: Any) -> tuple[list, ...]:
        return (text_list(columns[0], "predictions"),)

    def scores(self, *columns: Any, **options: Any) -> ImageScores:
        return slip_images(*columns)
