"""The starter on hundreds of photos through each interface, with its defaults."""

from collections.abc import Iterator

import timing
from commands import DHPV, run
from timing import Row, best_time
from transformers import pipeline

import dhpv
from dhpv.processing.photos import find_photos

COUNT = 200


def measure() -> Iterator[Row]:
    first, *photos = map(str, find_photos(timing.DATA / "stanford/images")[3::23][: 1 + COUNT])
    command, peak = run(DHPV, "describe", *photos)
    yield Row(f"dhpv describe, a photo of {COUNT}", command / COUNT, note="loading included", peak_bytes=peak)

    writer = pipeline("image-to-text", model=dhpv.STARTER, trust_remote_code=True, device=timing.device())
    model, processor = writer.model, writer.processor
    writer(first)  # loads the base
    piped = best_time(lambda: writer(photos), repeats=1) / COUNT
    yield Row(f"the pipeline, a photo of {COUNT}", piped)

    def by_hand() -> list[str]:
        return processor.batch_decode(model.generate(**processor(photos, device=model.device).to(model.device)))

    yield Row(f"one call of generate(), a photo of {COUNT}", best_time(by_hand, repeats=1) / COUNT)
