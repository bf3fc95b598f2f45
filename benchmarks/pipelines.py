"""Both pipelines against calling the processor and `generate()` by hand."""

from collections.abc import Iterator
from pathlib import Path

import timing
from timing import Row, best_time
from transformers import pipeline

import dhpv
from dhpv.processing.photos import find_photos

BY_HAND = "processor and generate()"


def measure() -> Iterator[Row]:
    photos = [str(path) for path in find_photos(Path(timing.DATA) / "stanford/images")[:8]]
    ours = pipeline("image-to-text", model=dhpv.SMALL, trust_remote_code=True, device=timing.device())
    built_in = pipeline("image-text-to-text", model=dhpv.SMALL, device=timing.device())

    def by_hand(batch: list[str]) -> list[str]:
        return ours.processor.batch_decode(
            ours.model.generate(**ours.processor(images=batch, device=ours.device).to(ours.device))
        )

    one, eight = best_time(lambda: by_hand(photos[:1]), repeats=7), best_time(lambda: by_hand(photos))
    yield Row("image-to-text pipeline, 1 photo", best_time(lambda: ours(photos[0]), repeats=7), BY_HAND, one)
    yield Row("image-to-text pipeline, 8 photos", best_time(lambda: ours(photos, batch_size=8)), BY_HAND, eight)
    seconds = best_time(lambda: built_in(photos[0], text=""), repeats=7)
    yield Row("image-text-to-text pipeline, 1 photo", seconds, BY_HAND, one)
