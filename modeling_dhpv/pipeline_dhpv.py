"""The `image-to-text` pipeline: a photo in, its paragraph out."""

import os
from typing import Any

from transformers import Pipeline


class DHPVPipeline(Pipeline):
    """Describes a photo, a list of photos or a stream of them. Each gets a list of `{"generated_text": paragraph}`.

    `prompt` gives the opening sentences. Every other option goes to `generate()`, directly or in `generate_kwargs`.
    """

    model: Any
    processor: Any
    _load_processor: Any = True
    _load_tokenizer = _load_image_processor = _load_video_processor = _load_feature_extractor = False  # type: ignore[assignment]

    def _sanitize_parameters(
        self, prompt: str | None = None, generate_kwargs: dict[str, Any] | None = None, **options: Any
    ) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        options.pop("local_files_only", None)  # `pipeline()` has used it, and hands it on all the same
        options = dict(**options, **(generate_kwargs or {}))
        if options.get("return_dict_in_generate"):
            raise ValueError("The pipeline returns only text. For return_dict_in_generate, call model.generate().")
        return ({} if prompt is None else {"prompt": prompt}), options, {}

    def preprocess(self, photo: Any, prompt: str | None = None) -> dict[str, Any]:  # type: ignore[override]
        return self.processor(images=[photo], text=prompt, device=self.device).to(self.dtype)

    def _forward(self, inputs: dict[str, Any], **options: Any) -> Any:  # type: ignore[override]
        sequences = self.model.generate(**inputs, **options)
        return sequences.unflatten(0, (len(inputs["region_features"]), -1))  # batches are taken apart by photo

    def postprocess(self, sequences: Any) -> list[dict[str, str]]:  # type: ignore[override]
        return [{"generated_text": paragraph} for paragraph in self.processor.batch_decode(sequences[0])]

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        """The base class leaves the processor out."""
        self.model.save_pretrained(save_directory, **kwargs)
        self.processor.save_pretrained(save_directory)
