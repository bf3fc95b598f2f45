"""The vocabulary of a pretrained Worker: its base's subwords, after our four reserved ids."""

from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

import regex
from transformers import PreTrainedTokenizerFast

from .text import CLOSING_MARKS, END_MARKS, FULL_STOP, sentence_texts
from .text_vocabulary import FULL_STOP_ID, RESERVED_TOKENS

SHIFT = len(RESERVED_TOKENS)
# Tokenizers spell a text's first word in ways of their own, so each text is read as if it followed this one.
LEAD = "so"

_CLOSERS = f'[{regex.escape("".join(sorted(CLOSING_MARKS)))}"’]*'
_FINAL_DOTS = regex.compile(rf"\s*[.…][.…\s]*(?={_CLOSERS}$)")
_HAS_END_MARK = regex.compile(f"[{regex.escape(''.join(sorted(END_MARKS)))}]{_CLOSERS}$")
_SPACE_AFTER_WIDE_MARK = regex.compile("(?<=[。！？]) ")


class SubwordVocabulary:
    def __init__(self, tokenizer: PreTrainedTokenizerFast) -> None:
        self.tokenizer = tokenizer
        self._lead = tokenizer.encode(LEAD, add_special_tokens=False)

    @cached_property
    def tokens(self) -> list[str]:
        """Each id's text, with the space before it if it starts a word."""
        return [*RESERVED_TOKENS, *self._spell([[index] for index in range(len(self.tokenizer))])]

    @cached_property
    def starts_word(self) -> list[bool]:
        return [token[:1] == " " for token in self.tokens]

    @property
    def continues_word(self) -> list[bool]:
        return [token[:1].isalnum() or token[:1] == "\ufffd" for token in self.tokens]  # the latter: part of a letter

    @property
    def unwritten(self) -> list[bool]:
        """The base's own special tokens, line breaks and runs of spaces."""
        special = {SHIFT + index for index in self.tokenizer.added_tokens_decoder}
        blank = regex.compile(r"[^\S ]|  ")
        return [index in special or bool(blank.search(token)) for index, token in enumerate(self.tokens)]

    @property
    def dot_id(self) -> int:
        """In the base's own numbering."""
        return self.tokenizer.encode(LEAD + FULL_STOP, add_special_tokens=False)[-1]

    def encode(self, paragraph: str) -> list[list[int]]:
        texts = [f"{LEAD} {_FINAL_DOTS.sub('', text)}" for text in sentence_texts(paragraph)]
        rows = self.tokenizer(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"] if texts else []
        return [[*(SHIFT + index for index in row[len(self._lead) :]), FULL_STOP_ID] for row in rows]

    def first_words(self, ids: list[int], count: int) -> list[int]:
        words = accumulate(self.starts_word[index] for index in ids)
        return [index for index, word in zip(ids, words, strict=True) if word <= count]

    def decode(self, ids: Sequence[int]) -> str:
        sentences: list[list[int]] = [[]]
        for index in ids:
            if index == FULL_STOP_ID:
                sentences.append([])
            elif index >= SHIFT:
                sentences[-1].append(index - SHIFT)
        *closed, unfinished = self._spell(sentences)
        text = "".join(text if _HAS_END_MARK.search(text) else text + FULL_STOP for text in closed) + unfinished
        return _SPACE_AFTER_WIDE_MARK.sub("", text.lstrip())

    def _spell(self, rows: list[list[int]]) -> list[str]:
        texts = self.tokenizer.backend_tokenizer.decode_batch([self._lead + row for row in rows], False)
        return [text.lstrip().removeprefix(LEAD) for text in texts]
