"""A paragraph's sentences, for the measures that take them one at a time."""

import regex

from .tokenization import is_sentence_opener, tokenize_piece

_CLOSERS = "\"'”’)）」』"
_POSSIBLE_END = regex.compile(
    rf"[.!?][{_CLOSERS}]*+(?=\s)"
    r"|(?<=\p{Ll}{2})[.!?](?=\p{Lu})"  # typed without its space
    rf"|(?<![.!?])[.!?]++(?=[\p{{Han}}\p{{Hiragana}}\p{{Katakana}}])|[。｡！？؟।។။།]++[{_CLOSERS}]*+"
    r"|\s(?<=\p{Thai}{12}(?<!ๆ)\s)(?=\s*+(?!ๆ)\p{Thai})"  # Thai has no full stop, and spaces short lists too
)
_LAST_WORD = regex.compile(r"(?r)\S{0,20}")
_NEXT_WORD = regex.compile(r"\s*(\S{0,20})")
_INITIAL = regex.compile(r"\p{Lu}\.")


def split_sentences(text: str) -> list[str]:
    """The sentences as they were typed, with white space collapsed. A stretch without a word is none."""
    ends = [mark.end() for mark in _POSSIBLE_END.finditer(text) if _ends_sentence(text, mark.end())]
    stretches = (text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [" ".join(stretch.split()) for stretch in stretches if any(map(str.isalnum, stretch))]


def _ends_sentence(text: str, end: int) -> bool:
    """After an abbreviation or an initial, only a usual first word shows that a new sentence starts."""
    last, following = _LAST_WORD.match(text, 0, end)[0], _NEXT_WORD.match(text, end)[1]
    if last.endswith(tuple(_CLOSERS)):
        return not following[:1].islower()  # It says "Stop!" in red.
    if last.lower() == "no.":
        return not following[:1].isdigit()
    keeps_its_stop = _INITIAL.fullmatch(last) or "".join(tokenize_piece(last)).endswith(".")
    return not keeps_its_stop or is_sentence_opener(following)
