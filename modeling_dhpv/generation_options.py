"""The options of `generate()`, and their checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor
from transformers import GenerationConfig

# What transformers writes into a generation config by itself, and which has no bearing on a paragraph.
BOOKKEEPING = {
    "transformers_version",
    "_from_model_config",
    "_commit_hash",
    "pad_token_id",
    "bos_token_id",
    "eos_token_id",
    "use_cache",
}
SAMPLING_OPTIONS = ("temperature", "top_k", "top_p")
AT_LEAST = {
    **dict.fromkeys(("min_words", "target_words", "top_k", "no_repeat_ngram_size"), 0),
    **dict.fromkeys(("max_sentences", "max_sentence_words", "num_sentences", "max_new_tokens"), 1),
    **dict.fromkeys(("num_beams", "num_candidates", "num_return_sequences"), 1),
}


@dataclass(frozen=True)
class GenerationOptions:
    """How paragraphs are written. The defaults are the paper's; a checkpoint brings its own.

    Args:
        min_words: Below this many words, the stop head is overruled and another sentence follows.
        target_words: The sentence that reaches this many words (and `min_words`) is the last one.
        max_sentences: The most sentences in a paragraph.
        max_sentence_words: A sentence is closed after this many words, which for the LSTM include marks.
        num_sentences: Exactly this many sentences, whatever the other limits on the paragraph say.
        max_new_tokens: Cuts the output after this many new tokens, even inside a sentence.
        min_confidence: After the first sentence, those whose chance of being true is lower are left out.
        trigram_penalty: Taken off a word's logit for each earlier use of the trigram that it would complete.
        opening_trigram_penalty: Takes its place for a sentence's first three words, if given.
        repeat_penalty: Taken off a word's logit for each earlier use of it in the same sentence.
        repeatable_ids: Words such as "the", which `repeat_penalty` spares.
        num_candidates: Writes each sentence this many times, once greedily, and keeps the one of highest value.
        length_penalty: Beams are ranked by their log-probability over their length to this power.

    The others mean what they mean in transformers.
    """

    min_words: int = 0
    target_words: int | None = None
    max_sentences: int = 6
    max_sentence_words: int = 30
    num_sentences: int | None = None
    max_new_tokens: int | None = None
    min_confidence: float = 0.0
    trigram_penalty: float = 0.0
    opening_trigram_penalty: float | None = None
    repeat_penalty: float = 0.0
    repeatable_ids: Sequence[int] = ()
    no_repeat_ngram_size: int = 0
    bad_words_ids: list[list[int]] | None = None
    logits_processor: Sequence[Callable[[Tensor, Tensor], Tensor]] = ()
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    num_beams: int = 1
    length_penalty: float = 1.0
    num_candidates: int = 1
    num_return_sequences: int = 1
    return_dict_in_generate: bool = False

    @classmethod
    def resolve(cls, config: GenerationConfig, **overrides: Any) -> "GenerationOptions":
        """A generation config's options under a call's, refusing whatever would have no effect."""
        overrides = {name: value for name, value in overrides.items() if value is not None}
        saved = {name: value for name, value in config.to_diff_dict().items() if value is not None}
        given = {name: value for name, value in (saved | overrides).items() if name not in BOOKKEEPING - {*overrides}}
        known = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise ValueError(f"generate() cannot honour {', '.join(unknown)}; its options are {', '.join(known)}")

        # The caller's way of searching outranks the checkpoint's beams.
        if "num_beams" not in overrides and (overrides.get("do_sample") or overrides.get("num_candidates", 1) != 1):
            given["num_beams"] = 1
        # A caller who sets one trigram penalty means it for every word.
        if "trigram_penalty" in overrides and "opening_trigram_penalty" not in overrides:
            given.pop("opening_trigram_penalty", None)
        # A caller who asks for a length wants all of it.
        if "min_confidence" not in overrides and (overrides.get("min_words") or overrides.get("num_sentences")):
            given.pop("min_confidence", None)
        options = cls(**given)
        changed = {name for name, value in overrides.items() if value != getattr(cls, name)}
        if not (options.do_sample or options.num_candidates > 1) and (idle := changed.intersection(SAMPLING_OPTIONS)):
            raise ValueError(f"{', '.join(sorted(idle))} needs do_sample=True or num_candidates above 1")
        if options.num_beams == 1 and "length_penalty" in changed:
            raise ValueError("length_penalty needs num_beams above 1")
        if options.num_sentences and (idle := overrides.keys() & {"min_words", "target_words", "max_sentences"}):
            raise ValueError(f"num_sentences fixes the length, so it cannot go with {', '.join(sorted(idle))}")
        # The caller's limit on the length outranks the checkpoint's opposite one.
        if "target_words" in overrides and options.min_words > overrides["target_words"]:
            if "min_words" in overrides:
                raise ValueError("min_words cannot be above target_words")
            return cls(**given | {"min_words": overrides["target_words"]})
        return options

    def __post_init__(self) -> None:
        for name, least in AT_LEAST.items():
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < least):
                raise ValueError(f"{name} must be a whole number of {least} or more, not {value!r}")
        if not self.temperature > 0:
            raise ValueError(f"temperature must be above 0, not {self.temperature}")
        if not 0 <= self.min_confidence <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, not {self.min_confidence}")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p}")
        for name in ("trigram_penalty", "opening_trigram_penalty", "repeat_penalty"):
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise ValueError(f"{name} must be finite and not negative, not {getattr(self, name)}")
        if self.num_beams > 1 and (self.do_sample or self.num_candidates > 1):
            raise ValueError("num_beams above 1 cannot go with do_sample or num_candidates")
        if self.num_return_sequences > self.num_beams and not (self.do_sample or self.num_candidates > 1):
            raise ValueError("num_return_sequences needs do_sample=True, or at least as many beams")

    @property
    def sentence_limit(self) -> int:
        return self.num_sentences or self.max_sentences
