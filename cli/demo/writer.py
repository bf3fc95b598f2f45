"""The model behind the page: it writes for one visitor at a time, and hands over each sentence as it comes."""

from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from PIL import Image
from torch import Tensor
from transformers.generation.streamers import BaseStreamer

from dhpv.cli.describe.describer import Describer
from dhpv.cli.describe.paragraph import Paragraph, Sentence
from dhpv.cli.describe.picture import fit
from dhpv.generation_options import GenerationOptions
from dhpv.processing.photos import read_photo
from dhpv.processing.regions import Regions
from dhpv.processing.text_vocabulary import FULL_STOP_ID, sentence_spans

PREVIEW_SIZE = (720, 720)


@dataclass
class Upload:
    """A visitor's photo. Once it has its regions, its file is no longer needed."""

    name: str
    path: Path
    preview: Image.Image | None = None
    regions: Regions | None = None


class Writer:
    """`options` are the arguments of `generate()` that hold unless a visitor changes them."""

    def __init__(self, describer: Describer, options: dict[str, Any]) -> None:
        self.describer, self.options = describer, options
        self.defaults = self._resolve(options)
        self._thread = ThreadPoolExecutor(1)

    def warm_up(self) -> None:
        """Load the networks before a visitor has to wait for them."""
        options: dict[str, Any] = self.options | {"max_new_tokens": 1}
        blank = Image.new("RGB", (1, 1))
        self._thread.submit(lambda: self.describer.describe([self._encode(blank)], **options)).result()

    def write(
        self, upload: Upload, opening: str, changes: dict[str, Any], is_wanted: Callable[[], bool]
    ) -> Iterator[Paragraph]:
        """An empty draft once the photo has its preview, a longer one after each sentence, then the whole paragraph.

        Only the last has boxes. Raises `CancelledError` at the first token that is no longer wanted.
        """
        drafts: SimpleQueue[Paragraph | None] = SimpleQueue()

        def check() -> None:
            if not is_wanted():
                raise CancelledError

        def job() -> Paragraph:
            check()
            if upload.regions is None:
                photo = read_photo(upload.path)
                upload.preview = fit(photo, PREVIEW_SIZE)
            drafts.put(Paragraph(""))
            if upload.regions is None:
                upload.regions = self._encode(photo)
            options = self.options | changes
            resolved = self._resolve(options)
            if resolved.num_beams == resolved.num_candidates == 1:  # a search settles on its sentences only at its end
                options["streamer"] = _DraftStreamer(self.describer.processor.decode, drafts.put, check)
            return self.describer.describe([upload.regions], opening, explain=True, **options)[0]

        finished = self._thread.submit(job)
        finished.add_done_callback(lambda _: drafts.put(None))
        yield from iter(drafts.get, None)
        yield finished.result()

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _encode(self, photo: Image.Image) -> Regions:
        features, boxes = self.describer.processor.region_encoder.encode([photo], self.describer.model.device)
        return Regions(features[0], boxes[0])

    def _resolve(self, options: dict[str, Any]) -> GenerationOptions:
        return GenerationOptions.resolve(self.describer.model.generation_config, **options)


class _DraftStreamer(BaseStreamer):
    def __init__(
        self, decode: Callable[[list[int]], str], on_sentence: Callable[[Paragraph], None], on_token: Callable[[], None]
    ) -> None:
        self.decode, self.on_sentence, self.on_token = decode, on_sentence, on_token
        self.ids: list[int] = []
        self.confidences: list[float] = []

    def put_confidences(self, confidences: list[float]) -> None:
        self.confidences = confidences

    def put(self, value: Tensor) -> None:
        self.on_token()
        self.ids += value.flatten().tolist()
        if self.ids[-1:] == [FULL_STOP_ID]:
            texts = [self.decode(self.ids[span.start : span.stop]) for span in sentence_spans(self.ids)]
            pairs = zip(texts, chain(self.confidences, repeat(None)), strict=False)
            sentences = [Sentence(text, confidence=confidence) for text, confidence in pairs]
            self.on_sentence(Paragraph(self.decode(self.ids), sentences))

    def end(self) -> None:
        """The whole paragraph comes from `generate()` itself."""
