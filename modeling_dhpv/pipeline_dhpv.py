"""The `image-to-text` pipeline: a photo in, its paragraph out."""

import os
from collections.abc import Sized
from typing import Any

from transformers import Pipeline

BATCH_SIZE = 16  # a pretrained Worker reads its weights once for a word of each photo


class DHPVPipeline(Pipeline):
    """Describes a photo, a list of photos or a stream of them. Each gets a list of `{"generated_text": paragraph}`.

    A chat, or a row `{"images": photo, "text": opening}`, can stand for a photo. `prompt` or `text` gives the opening.
    Every other option goes to `generate()`, directly or in `generate_kwargs`.
    """

    model: Any
    processor: Any
    _load_processor: Any = True
    _load_tokenizer = _load_image_processor = _load_video_processor = _load_feature_extractor = False  # type: ignore[assignment]

    def __call__(self, inputs: Any = None, *, images: Any = None, text: Any = None, **options: Any) -> Any:  # type: ignore[override]
        if inputs is not None and images is not None:
            raise ValueError("Give the photos once: first, or as images=.")
        photos = inputs if images is None else images
        if getattr(photos, "ndim", None) == 4:
            photos = list(photos)
        if photos is None:
            if not isinstance(text, list):
                raise ValueError("The pipeline needs a photo, or chat messages that hold one.")
            photos = text
        elif isinstance(text, list):
            if not isinstance(photos, list) or len(photos) != len(text):
                raise ValueError("A list of texts needs a list of as many photos.")
            photos = [{"images": photo, "text": opening} for photo, opening in zip(photos, text, strict=True)]
        elif text is not None:
            options = dict(**options, prompt=text)
        given = self._forward_params | options | (options.get("generate_kwargs") or {})
        if isinstance(photos, Sized) and self._batch_size is None and given.get("streamer") is None:
            options.setdefault("batch_size", BATCH_SIZE)
        return super().__call__(photos, **options)

    def _sanitize_parameters(
        self, prompt: str | None = None, generate_kwargs: dict[str, Any] | None = None, **options: Any
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        options.pop("local_files_only", None)  # `pipeline()` has used it, and hands it on all the same
        options = dict(**options, **(generate_kwargs or {}))
        if options.get("return_dict_in_generate"):
            raise ValueError("The pipeline returns only text. For return_dict_in_generate, call model.generate().")
        return ({} if prompt is None else {"prompt": prompt}), options, {}

    def preprocess(self, photo: Any, prompt: str = "") -> dict[str, Any]:  # type: ignore[override]
        opening = ""
        if hasattr(photo, "messages"):  # the base class has wrapped a chat
            photo, opening = self.processor.read_chat(photo.messages)
        elif isinstance(photo, dict):
            photo, opening = photo.get("images", photo.get("image")), photo.get("text")
        return self.processor(images=[photo], text=opening or prompt, device=self.device).to(self.dtype)

    def _forward(self, inputs: dict[str, Any], **options: Any) -> Any:  # type: ignore[override]
        sequences = self.model.generate(**inputs, **options)
        return sequences.unflatten(0, (len(inputs["region_features"]), -1))  # batches are taken apart by photo

    def postprocess(self, sequences: Any) -> list[dict[str, str]]:  # type: ignore[override]
        return [{"generated_text": paragraph} for paragraph in self.processor.batch_decode(sequences[0])]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """The base class leaves the processor out."""
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
