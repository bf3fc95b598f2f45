"""Grounding for photos on disk, which are read and encoded as they are for training."""

from tqdm import tqdm

from dhpv.cli.devices import usable_device
from dhpv.processing.feature_cache import encode_through_cache
from dhpv.processing.photos import PhotoError, read_ahead, read_photo
from dhpv.processing.regions import TOKENS, RegionEncoder
from dhpv.processing.regions_networks import quiet_transformers
from dhpv.processing.regions_tokens import read_token_config
from dhpv.scoring.grounding import pooled, sentence_chances
from dhpv.scoring.judge import DEFAULT_JUDGE, Judge, judge_revision
from dhpv.scoring.scores import ImageScores


class PhotoJudge:
    def __init__(self, name: str | None, device: str | None, photos: list[str], cached: bool) -> None:
        # Decoding costs little beside judging, so a damaged photo is found before any is judged.
        for result in read_ahead(read_photo, photos):
            if isinstance(result, PhotoError):
                raise result
        name, self.cached = name or DEFAULT_JUDGE, cached
        self.encoder = RegionEncoder(name, judge_revision(name), TOKENS)
        read_token_config(name, self.encoder.settings["revision"])  # refuses a model of another kind
        with quiet_transformers():
            self.judge = Judge(name, usable_device(device))

    def score(self, photos: list[str], texts: list[list[str]]) -> ImageScores:
        """A row for each of the `texts` about each photo. Each is judged alone, since company changes the rounding."""
        if self.cached:
            encoded = encode_through_cache(self.encoder, photos, self.judge.device)
        else:
            encoded = self.encoder.encode_each(photos, self.judge.device)
        chances = []
        for regions, about in zip(
            tqdm(encoded, "Judging", len(photos), unit="photo", disable=None), texts, strict=True
        ):
            if isinstance(regions, PhotoError):
                raise regions
            chances += [sentence_chances(self.judge, regions.region_features, text) for text in about]
        return pooled(chances)
