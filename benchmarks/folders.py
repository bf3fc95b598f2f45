"""Whether the time and memory of `dhpv describe` grow no faster than its folder."""

import json
import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import timing
from commands import DHPV, run
from timing import Row

from dhpv.processing.photos import find_photos


def measure() -> Iterator[Row]:
    photos = find_photos(timing.DATA / "stanford/images")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = save_small_with_a_tiny_encoder(folder)
        for count in (500, 5000):
            (links := folder / str(count)).mkdir()
            for number, photo in zip(range(count), cycle(photos)):
                (links / f"{number}.jpg").symlink_to(photo.resolve())
            seconds, peak = run(DHPV, "describe", links, "--model", model, "--output", folder / "paragraphs.json")
            yield Row(f"dhpv describe, {count:,} photos", seconds, note="a tiny vision network", peak_bytes=peak)


def save_small_with_a_tiny_encoder(folder: Path) -> Path:
    """The real one would add a quarter of an hour, and its own row already times it."""
    from transformers import ViTConfig, ViTModel

    import dhpv
    from dhpv.processing.regions import RegionEncoder

    model, small = dhpv.DHPVModel.from_pretrained(dhpv.SMALL), dhpv.DHPVProcessor.from_pretrained(dhpv.SMALL)
    sizes = ViTConfig(hidden_size=model.config.region_size, num_hidden_layers=0, image_size=48, patch_size=8)
    ViTModel(sizes).save_pretrained(folder / "encoder")
    (folder / "encoder/preprocessor_config.json").write_text(json.dumps({"size": sizes.image_size}))
    processor = dhpv.DHPVProcessor(small.tokenizer, RegionEncoder(folder / "encoder").settings, small.spellings)
    model.config.processor_fingerprint = processor.fingerprint
    for part in (model, processor):
        part.save_pretrained(folder / "model")
    return folder / "model"
