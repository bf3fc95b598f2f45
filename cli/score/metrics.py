"""Every metric that was asked for, for each system, on the same images."""

import argparse
from itertools import groupby

import numpy as np

from dhpv.scoring.chair import chair_images
from dhpv.scoring.inputs import METRICS
from dhpv.scoring.scores import ImageScores, score_images, slip_images

from .images import Selection, read_splits
from .systems import System


class Scorer:
    """Reads the corpus and loads the judge when it is made, and scores what `selection` holds when it is asked."""

    def __init__(self, metrics: list[str], selection: Selection, arguments: argparse.Namespace) -> None:
        self.metrics, self.selection, self.corpus = metrics, selection, arguments.corpus
        other = {} if self.corpus in ("split", "scored") else read_splits(self.corpus, {})
        self.other_corpus = [record.references for records in other.values() for record in records]
        if "grounding" in metrics:
            from .judging import PhotoJudge

            photos = [str(image.photo) for image in selection.images]
            self.judge = PhotoJudge(arguments.judge, arguments.device, photos, cached=not arguments.photos)

    def score(self, systems: list[System]) -> list[ImageScores]:
        """The systems take turns in one list, so that they share the corpus's preparation and METEOR's start."""
        turns = [(image, system.captions[image.image_id]) for image in self.selection.images for system in systems]
        images, texts = [image for image, _ in turns], [text for _, text in turns]
        counts: dict[str, np.ndarray] = {}
        if compared := [name for name in self.metrics if name in METRICS]:
            parts = []
            for split, members in groupby(turns, lambda turn: turn[0].split):
                predictions, references = zip(*((text, image.references) for image, text in members), strict=True)
                parts.append(score_images(predictions, references, compared, self._corpus(split)))
            counts |= ImageScores.joined(parts).counts
        if "chair" in self.metrics:
            objects, captions = [image.objects for image in images], [image.references for image in images]
            counts |= chair_images(texts, objects, captions).counts
        if "grounding" in self.metrics:
            chosen = self.selection.images
            by_photo = [[system.captions[image.image_id] for system in systems] for image in chosen]
            counts |= self.judge.score([str(image.photo) for image in chosen], by_photo).counts
        if "slips" in self.metrics:
            counts |= slip_images(texts).counts
        return [ImageScores(counts)[turn :: len(systems)] for turn in range(len(systems))]

    def _corpus(self, split: str) -> list[list[str]]:
        if self.corpus == "split":
            return [record.references for record in self.selection.splits[split]]
        return self.other_corpus or [image.references for image in self.selection.images]
