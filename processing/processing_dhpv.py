"""The processor: photos to regions, paragraphs to ids, and ids back to paragraphs."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import regex
import torch
from transformers import AutoTokenizer, BatchFeature, PreTrainedTokenizerFast, ProcessorMixin
from transformers.utils import to_py_obj

from .processing_inputs import Chat, as_list, chat_opening, chat_photo, list_photos
from .regions import TOKENS, RegionEncoder, Regions, pad_regions
from .regions_tokens import read_token_config
from .text import STOPS, is_word
from .text_subwords import SubwordVocabulary
from .text_vocabulary import (
    BOS_ID,
    FULL_STOP_ID,
    PAD_ID,
    RESERVED_TOKENS,
    WordVocabulary,
    build_tokenizer,
    frequent_tokens,
)

IGNORED_LABEL = -100
PADDINGS = (True, False, "longest", "max_length", "do_not_pad")
# Read from the end: a closing mark with no word after it.
_ENDS_SENTENCE = regex.compile(rf"(?r)[{regex.escape(''.join(sorted(STOPS)))}]\W*")


class DHPVProcessor(ProcessorMixin):
    """Prepares photos and text for `DHPVModel`, and reads what it writes.

    Args:
        tokenizer: the lower-case vocabulary, or the tokenizer of a pretrained Worker's base.
        region_settings: the arguments of the `RegionEncoder`, or None for a model trained on imported features.
        spellings: the words that keep capitals inside a sentence, such as "I", "TV" and "London".
        subwords: whether the tokenizer is a base's.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerFast,
        region_settings: dict[str, Any] | None = None,
        spellings: Sequence[str] = (),
        subwords: bool = False,
    ) -> None:
        super().__init__(tokenizer)
        self.region_settings = region_settings
        self.spellings = list(spellings)
        self.subwords = subwords
        if tokenizer.pad_token_id != PAD_ID:  # pipelines and trainers pad our ids with the tokenizer's
            tokenizer.pad_token = tokenizer.convert_ids_to_tokens(PAD_ID)

    @classmethod
    def from_paragraphs(
        cls,
        paragraphs: Iterable[str],
        region_settings: dict[str, Any] | None,
        min_count: int = 5,
        max_size: int | None = None,
    ) -> Self:
        """Learn the vocabulary of `paragraphs`. `max_size` counts the four reserved tokens too."""
        if max_size is not None and max_size <= len(RESERVED_TOKENS):
            raise ValueError(f"A vocabulary of {max_size} tokens has no room for a word.")
        tokens = [*RESERVED_TOKENS, *frequent_tokens(paragraphs, min_count)][:max_size]
        if not any(map(is_word, tokens[len(RESERVED_TOKENS) :])):
            raise ValueError(f"No word occurs {min_count} times in the text: lower the minimum count or add text.")
        return cls._from_tokens(tokens, region_settings)

    def with_words_from(self, paragraphs: Iterable[str], min_count: int = 5) -> Self:
        """A processor that also knows the frequent words of `paragraphs`. Every old id keeps its meaning."""
        if isinstance(vocabulary := self.vocabulary, SubwordVocabulary):
            return self
        new_tokens = [token for token in frequent_tokens(paragraphs, min_count) if token.lower() not in vocabulary.ids]
        return self._from_tokens([*self.tokens, *new_tokens], self.region_settings)

    @classmethod
    def _from_tokens(cls, tokens: list[str], region_settings: dict[str, Any] | None) -> Self:
        return cls(build_tokenizer(tokens), region_settings, [token for token in tokens if token != token.lower()])

    @classmethod
    def from_worker_model(cls, name: str, revision: str | None = None) -> Self:
        """The subwords and image tokens of a pretrained image-text model."""
        settings = RegionEncoder(name, revision, TOKENS).settings
        read_token_config(settings["encoder"], settings["revision"])
        base = AutoTokenizer.from_pretrained(name, revision=settings["revision"], trust_remote_code=False)
        return cls(PreTrainedTokenizerFast(tokenizer_object=base.backend_tokenizer), settings, subwords=True)

    @cached_property
    def vocabulary(self) -> WordVocabulary | SubwordVocabulary:
        return SubwordVocabulary(self.tokenizer) if self.subwords else WordVocabulary(self.tokenizer, self.spellings)

    @property
    def tokens(self) -> list[str]:
        """Each id's token, spelt as inside a sentence."""
        return self.vocabulary.tokens

    @property
    def punctuation_ids(self) -> list[int]:
        """The tokens that start no word and cannot open a sentence: marks, the possessive and any later subwords."""
        return [
            index for index, starts in enumerate(self.vocabulary.starts_word) if index >= FULL_STOP_ID and not starts
        ]

    @cached_property
    def _vocabulary_digest(self) -> str:
        return hashlib.sha256(json.dumps(self.tokenizer.get_vocab(), sort_keys=True).encode()).hexdigest()

    @property
    def fingerprint(self) -> int:
        """Names the vocabulary and the feature settings, so that a model can refuse another model's processor."""
        identity = json.dumps([self._vocabulary_digest, self.region_settings], sort_keys=True)
        return int(hashlib.sha256(identity.encode()).hexdigest()[:13], 16)  # 52 bits survive any JSON reader

    @cached_property
    def region_encoder(self) -> RegionEncoder:
        if self.region_settings is None:
            raise ValueError("This model was trained on imported region features, so it cannot take a photo.")
        return RegionEncoder(**self.region_settings)

    @property
    def model_input_names(self) -> list[str]:
        of_text = ["input_ids", "attention_mask", "labels"]
        return ["region_features", "region_mask", "region_boxes", *of_text, "processor_fingerprint"]

    def encode_sentences(self, paragraphs: Iterable[str]) -> list[list[list[int]]]:
        """The ids of each sentence of each paragraph. Every sentence ends with the full stop's id."""
        return [self.vocabulary.encode(paragraph) for paragraph in paragraphs]

    def __call__(  # type: ignore[override]
        self,
        images: Any = None,
        text: str | Sequence[str] | None = None,
        return_tensors: str | None = "pt",
        padding: bool | str = True,
        device: str | torch.device | None = None,
        truncation: bool | str | None = None,
        max_length: int | None = None,
    ) -> BatchFeature:
        """Prepare a batch for the model's `forward` or `generate`.

        Args:
            images: a photo or a batch, each a path, a URL, bytes, a PIL image, an array, a tensor or its `Regions`.
            text: a paragraph for each photo: the target of `forward`, or the opening of `generate`. A last sentence
                without a closing mark gets no full stop: `forward` closes it, and `generate` completes it.
            return_tensors: "pt" or "np".
            padding: "max_length" pads to `max_length`. A batch is in any case padded to its longest paragraph.
            device: where the vision network runs.
            truncation: off to keep the tokens past `max_length`.
            max_length: the most tokens of a paragraph.
        """
        if padding not in PADDINGS:
            raise ValueError(f"padding must be one of {PADDINGS}, not {padding!r}.")
        if max_length is None and padding == "max_length":
            raise ValueError('padding="max_length" needs a max_length.')
        if max_length is not None and max_length < 1:
            raise ValueError(f"max_length must be 1 or more, not {max_length}.")
        photos, paragraphs = list_photos(images), as_list(text)
        if not photos and not paragraphs:
            raise ValueError("The processor needs at least one photo or paragraph.")
        if photos and paragraphs and len(photos) != len(paragraphs):
            raise ValueError(f"Give one text for each photo: got {len(paragraphs)} for {len(photos)}.")

        inputs = {"processor_fingerprint": torch.full((len(photos or paragraphs),), self.fingerprint)}
        if photos:
            inputs |= self._encode_photos(photos, device)
        if paragraphs:
            longest = None if truncation in (False, "do_not_truncate") else max_length
            inputs |= self._encode_paragraphs(paragraphs, longest, max_length if padding == "max_length" else None)
        return BatchFeature(inputs, tensor_type=return_tensors)

    def read_chat(self, chat: Chat) -> tuple[Any, str]:
        """A chat's photo, and the opening in a last message by the assistant. The model reads no instructions."""
        return chat_photo(chat), chat_opening(chat)

    def apply_chat_template(  # type: ignore[override]
        self,
        conversation: Any,
        tokenize: bool = False,
        return_dict: bool = False,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        processor_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """The opening of a chat, or those of a list of chats. With `tokenize` and `return_dict`, the model's inputs.

        With `add_generation_prompt`, the assistant starts afresh even if the last message is its own.
        """
        is_single = isinstance(conversation[0], Mapping)
        chats = [conversation] if is_single else conversation
        openings = [
            "" if add_generation_prompt and not continue_final_message else chat_opening(chat) for chat in chats
        ]
        if not tokenize:
            return openings[0] if is_single else openings
        photos = [chat_photo(chat) for chat in chats] if return_dict else None
        inputs = self(photos, openings, **kwargs, **(processor_kwargs or {}))
        return inputs if return_dict else inputs["input_ids"]

    def _encode_photos(self, photos: list[Any], device: str | torch.device | None) -> dict[str, torch.Tensor]:
        new = [photo for photo in photos if not isinstance(photo, Regions)]
        encoded = map(Regions, *self.region_encoder.encode(new, device=device)) if new else iter(())
        return pad_regions([photo if isinstance(photo, Regions) else next(encoded) for photo in photos])

    def _encode_paragraphs(
        self, paragraphs: list[str], longest: int | None, width: int | None
    ) -> dict[str, torch.Tensor]:
        rows = []
        for paragraph, sentences in zip(paragraphs, self.encode_sentences(paragraphs), strict=True):
            ids = [index for sentence in sentences for index in sentence]
            rows.append((ids if _ENDS_SENTENCE.match(paragraph) else ids[:-1])[:longest])
        width = max(width or 0, *map(len, rows))
        input_ids = torch.tensor([row + [PAD_ID] * (width - len(row)) for row in rows], dtype=torch.long)
        return {
            "input_ids": input_ids,
            "attention_mask": (input_ids != PAD_ID).long(),
            "labels": input_ids.masked_fill(input_ids == PAD_ID, IGNORED_LABEL),
        }

    def decode(self, token_ids: Any, skip_special_tokens: bool = True, **kwargs: Any) -> str:  # type: ignore[override]
        """One paragraph's ids as ordinary text. A word outside the vocabulary always shows, as `<unk>`."""
        kwargs.pop("clean_up_tokenization_spaces", None)  # the spacing is already ordinary
        if kwargs:
            raise TypeError(f"decode() got unexpected arguments: {', '.join(kwargs)}.")
        skipped = (IGNORED_LABEL, PAD_ID, BOS_ID) if skip_special_tokens else (IGNORED_LABEL,)
        ids = [index for index in to_py_obj(token_ids) if index not in skipped]
        if not all(0 <= index < len(self.tokens) for index in ids):
            raise ValueError(f"These ids are not from this processor's vocabulary of {len(self.tokens)} tokens.")
        return self.vocabulary.decode(ids)

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = True, **kwargs: Any) -> list[str]:  # type: ignore[override]
        """Each row of ids as a paragraph."""
        return [self.decode(row, skip_special_tokens, **kwargs) for row in to_py_obj(sequences)]

    def post_process_image_text_to_text(
        self, generated_outputs: Any, skip_special_tokens: bool = True, **kwargs: Any
    ) -> list[str]:
        return self.batch_decode(generated_outputs, skip_special_tokens, **kwargs)


DHPVProcessor.register_for_auto_class("AutoProcessor")
