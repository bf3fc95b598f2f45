"""The options of `generate()`, and their checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor
from transformers import GenerationConfig

from .token_layout import PAD, START

# What transformers writes into a generation config by itself, and which has no bearing on a paragraph.
BOOKKEEPING = {
    "transformers_version",
    "_from_model_config",
    "_commit_hash",
    "pad_token_id",
    "bos_token_id",
    "eos_token_id",
}
# These only say how transformers' own loop would save time.
HARMLESS = {
    *("use_cache", "cache_implementation", "early_stopping", "low_memory", "disable_compile"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_lookbehind", "target_lookbehind"),
}
# Options of transformers that we lack, at the values that ask for nothing.
NEUTRAL = {
    **dict.fromkeys(("synced_gpus", "output_attentions", "output_hidden_states", "output_logits"), False),
    **dict.fromkeys(("remove_invalid_values", "renormalize_logits"), False),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("typical_p", "encoder_repetition_penalty"), 1),
    "pad_token_id": PAD,
    "bos_token_id": START,
}
# `Seq2SeqTrainer` fills the model's config with transformers' defaults, of which these would change a paragraph.
FILLED_IN, SIGN_OF_FILLING = {"max_length": 20, "top_k": 50}, "target_lookbehind"
BEAM_COUNTS = ("num_beams", "num_beam_groups")
TOKEN_MINIMA = ("min_new_tokens", "min_length")
SAMPLING_OPTIONS = ("temperature", "top_k", "top_p")
AT_LEAST = {
    **dict.fromkeys(("min_words", "target_words", "top_k", "no_repeat_ngram_size", *TOKEN_MINIMA), 0),
    **dict.fromkeys(("max_sentences", "max_sentence_words", "num_sentences", "max_new_tokens", "max_length"), 1),
    **dict.fromkeys((*BEAM_COUNTS, "num_candidates", "num_return_sequences"), 1),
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
        min_new_tokens: Below this many new tokens, another sentence follows, even past `max_sentences`.
        min_confidence: After the first sentence, leaves out those less likely to be true, and those with no new word.
        trigram_penalty: Taken off a word's logit for each earlier use of the trigram that it would complete.
        opening_trigram_penalty: Takes its place for a sentence's first three words, if given.
        repeat_penalty: Taken off a word's logit for each earlier use of it in the same sentence.
        repeatable_ids: Words such as "the", which `repeat_penalty` spares.
        num_candidates: Writes each sentence this many times, once greedily, and keeps the one of highest value.
        num_beam_groups: Divides the beams into groups that search apart (Vijayakumar et al., 2016).
        diversity_penalty: Taken off a word's log-probability for each beam of an earlier group that chooses it there.
        length_penalty: Beams are ranked by their log-probability over their length to this power.

    The others mean what they mean in transformers.
    """

    min_words: int = 0
    target_words: int | None = None
    max_sentences: int = 6
    max_sentence_words: int = 30
    num_sentences: int | None = None
    max_new_tokens: int | None = None
    max_length: int | None = None
    min_new_tokens: int = 0
    min_length: int = 0
    stopping_criteria: Sequence[Callable[..., Any]] = ()
    min_confidence: float = 0.0
    trigram_penalty: float = 0.0
    opening_trigram_penalty: float | None = None
    repeat_penalty: float = 0.0
    repeatable_ids: Sequence[int] = ()
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    bad_words_ids: list[list[int]] | None = None
    logits_processor: Sequence[Callable[[Tensor, Tensor], Tensor]] = ()
    do_sample: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    num_beams: int = 1
    num_beam_groups: int = 1
    diversity_penalty: float = 0.0
    length_penalty: float = 1.0
    num_candidates: int = 1
    num_return_sequences: int = 1
    return_dict_in_generate: bool = False
    output_scores: bool = False

    @classmethod
    def resolve(
        cls, config: GenerationConfig, passed: GenerationConfig | None = None, /, **overrides: Any
    ) -> "GenerationOptions":
        """A checkpoint's options, under those of a `passed` config, under a call's. Refuses what has no effect."""
        given, overrides = _saved_options(config), _effective(overrides)
        if passed is not None:  # often an edited copy of the checkpoint's, so only the edits are the caller's wishes
            edits = {name: value for name, value in _saved_options(passed).items() if value != given.get(name)}
            given = _overruled(given, edits)
        given = _overruled(given, overrides)
        known = [field.name for field in fields(cls)]
        if unknown := sorted(given.keys() - known):
            raise ValueError(f"generate() cannot honour {', '.join(unknown)}; its options are {', '.join(known)}")

        options = cls(**given)
        changed = {name for name, value in overrides.items() if value != getattr(cls, name)}
        if not (options.do_sample or options.num_candidates > 1) and (idle := changed.intersection(SAMPLING_OPTIONS)):
            raise ValueError(f"{', '.join(sorted(idle))} needs do_sample=True or num_candidates above 1")
        if options.num_beams == 1 and "length_penalty" in changed:
            raise ValueError("length_penalty needs num_beams above 1")
        minima = changed.intersection(TOKEN_MINIMA)
        lengths = minima | (overrides.keys() & {"min_words", "target_words", "max_sentences"})
        if options.num_sentences and lengths:
            raise ValueError(f"num_sentences fixes the length, so it cannot go with {', '.join(sorted(lengths))}")
        if minima and "max_sentences" in overrides:
            raise ValueError(f"max_sentences cannot go with {', '.join(sorted(minima))}, which would overrule it")
        if "target_words" in overrides and options.min_words > overrides["target_words"]:
            raise ValueError("min_words cannot be above target_words")
        return options

    def __post_init__(self) -> None:
        for name, least in AT_LEAST.items():
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < least):
                raise ValueError(f"{name} must be a whole number of {least} or more, not {value!r}")
        for name in ("temperature", "repetition_penalty"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}")
        if not 0 <= self.min_confidence <= 1:
            raise ValueError(f"min_confidence must be from 0 to 1, not {self.min_confidence}")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be above 0 and at most 1, not {self.top_p}")
        for name in ("trigram_penalty", "opening_trigram_penalty", "repeat_penalty", "diversity_penalty"):
            if not 0 <= (getattr(self, name) or 0) < float("inf"):
                raise ValueError(f"{name} must be finite and not negative, not {getattr(self, name)}")
        if self.num_beams > 1 and (self.do_sample or self.num_candidates > 1):
            raise ValueError("num_beams above 1 cannot go with do_sample or num_candidates")
        if self.num_beams % self.num_beam_groups:
            raise ValueError(f"num_beam_groups must divide num_beams, which is {self.num_beams}")
        if (self.num_beam_groups > 1) != (self.diversity_penalty > 0):
            raise ValueError("num_beam_groups above 1 and a diversity_penalty above 0 need each other")
        if self.num_return_sequences > self.num_beams and not (self.do_sample or self.num_candidates > 1):
            raise ValueError("num_return_sequences needs do_sample=True, or at least as many beams")

    @property
    def sentence_limit(self) -> int:
        return self.num_sentences or self.max_sentences


def _effective(options: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in options.items()
        if not (value is None or name in HARMLESS or (name in NEUTRAL and value == NEUTRAL[name]))
    }


def _saved_options(config: GenerationConfig) -> dict[str, Any]:
    saved = config.to_diff_dict()
    filled_in = [name for name, value in FILLED_IN.items() if SIGN_OF_FILLING in saved and saved.get(name) == value]
    return _effective({name: saved[name] for name in saved.keys() - BOOKKEEPING.union(filled_in)})


def _overruled(saved: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """What is `asked`, with those of the `saved` options that do not stand in its way."""
    samples = asked.get("do_sample") or asked.get("num_candidates", 1) != 1
    gives_way = {
        "num_beams": samples,
        **dict.fromkeys(("num_beam_groups", "diversity_penalty"), samples or 1 in map(asked.get, BEAM_COUNTS)),
        "do_sample": asked.get("num_beams", 1) != 1,
        "opening_trigram_penalty": "trigram_penalty" in asked,  # one penalty is meant for every word
        "min_confidence": any(map(asked.get, ("min_words", "num_sentences", *TOKEN_MINIMA))),  # all of it is wanted
        "max_new_tokens": "max_length" in asked,
        **dict.fromkeys(TOKEN_MINIMA, any(name in asked for name in ("num_sentences", "max_sentences", *TOKEN_MINIMA))),
    }
    kept = {name: value for name, value in saved.items() if not gives_way.get(name)}
    if "min_words" in kept and isinstance(asked.get("target_words"), int):
        kept["min_words"] = min(kept["min_words"], asked["target_words"])
    return kept | asked
